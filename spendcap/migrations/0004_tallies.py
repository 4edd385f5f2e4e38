"""Counters move under tallies. They are carried over, so that no claim has to sum them again."""

from django.db import migrations, models
from django.db.models.functions import Coalesce

SET_ASIDE = "CREATE TABLE spendcap_counter_was AS SELECT * FROM spendcap_counter"
CARRY_OVER = [
    """
    INSERT INTO spendcap_tally (tenant_id, cap_id, window_start, window_end, draft_of, through)
    SELECT tenant_id, cap_id, window_start, window_end, '', 0
    FROM spendcap_counter_was WHERE value = ''
    """,
    """
    INSERT INTO spendcap_counter (tally_id, value, spent, held)
    SELECT tally.id, value, spent, held FROM spendcap_counter_was AS was
    JOIN spendcap_tally AS tally ON tally.cap_id = was.cap_id AND tally.cap_id IS NOT NULL
    AND COALESCE(tally.tenant_id, 0) = COALESCE(was.tenant_id, 0)
    """,
    "DROP TABLE spendcap_counter_was",
]


def _id() -> tuple[str, models.BigAutoField]:  # type: ignore[type-arg]
    return "id", models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    dependencies = [("spendcap", "0003_prices")]

    # Going back leaves no counters, and the next writes build them.
    operations = [
        migrations.RunSQL([SET_ASIDE], migrations.RunSQL.noop),
        migrations.DeleteModel("Counter"),
        migrations.CreateModel(
            name="Tally",
            fields=[
                _id(),
                (
                    "tenant",
                    models.ForeignKey(
                        "spendcap.tenant", models.CASCADE, null=True, related_name="tallies"
                    ),
                ),
                (
                    "cap",
                    models.ForeignKey(
                        "spendcap.cap", models.SET_NULL, null=True, related_name="tallies"
                    ),
                ),
                ("window_start", models.DateTimeField()),
                ("window_end", models.DateTimeField()),
                ("draft_of", models.CharField(blank=True, max_length=64)),
                ("drafted_at", models.DateTimeField(null=True)),
                ("through", models.BigIntegerField(default=0)),
                ("read_at", models.DateTimeField(null=True)),
                ("read_id", models.BigIntegerField(null=True)),
            ],
            options={"verbose_name_plural": "tallies", "default_permissions": ()},
        ),
        migrations.AddConstraint(
            "tally",
            models.UniqueConstraint(
                Coalesce("tenant", 0, output_field=models.BigIntegerField()),
                models.F("cap"),
                condition=models.Q(cap__isnull=False),
                name="spendcap_tally_once",
            ),
        ),
        migrations.CreateModel(
            name="Counter",
            fields=[
                _id(),
                (
                    "tally",
                    models.ForeignKey(
                        "spendcap.tally", models.CASCADE, db_index=False, related_name="counters"
                    ),
                ),
                ("value", models.CharField(blank=True, max_length=200)),
                ("spent", models.BigIntegerField()),
                ("held", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("tally", "value"), name="spendcap_counter_once"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(held__gte=0), name="spendcap_counter_held_not_negative"
                    ),
                ]
            },
        ),
        migrations.RunSQL([*CARRY_OVER], migrations.RunSQL.noop),
    ]
