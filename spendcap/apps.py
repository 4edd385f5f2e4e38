from django.apps import AppConfig


class SpendcapConfig(AppConfig):
    name = "spendcap"
    verbose_name = "Spend caps"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from spendcap import checks  # noqa: F401  (importing registers them)
