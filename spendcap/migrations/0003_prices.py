from django.db import migrations, models

import spendcap.models.meters


class Migration(migrations.Migration):
    dependencies = [
        ("spendcap", "0002_job_not_before"),
    ]

    operations = [
        migrations.AddField(
            model_name="claim",
            name="pricing",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="claim",
            name="request_id",
            field=models.CharField(max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="entry",
            name="provider",
            field=models.CharField(blank=True, max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="price",
            name="details",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="price",
            name="own_label",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="price",
            name="same_as",
            field=models.CharField(blank=True, default="", max_length=200),
        ),
        migrations.AddField(
            model_name="price",
            name="stamp",
            field=models.BigIntegerField(default=spendcap.models.meters.new_stamp, editable=False),
        ),
        migrations.AddField(
            model_name="price",
            name="tiers",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="price",
            name="input",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="price",
            name="output",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddIndex(
            model_name="claim",
            index=models.Index(
                condition=models.Q(("request_id__isnull", False)),
                fields=["tenant", "request_id"],
                name="spendcap_claim_request",
            ),
        ),
    ]
