from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("spendcap", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="not_before",
            field=models.DateTimeField(null=True),
        ),
    ]
