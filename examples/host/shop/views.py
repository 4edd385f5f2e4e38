from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from spendcap import BudgetExceededError, NotFoundError, TenantFrozenError, services

MOST_A_CALL_COSTS = "0.50"


@transaction.non_atomic_requests  # under ATOMIC_REQUESTS, a rollback must not undo a claim
@login_required
def summarise(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return render(request, "shop.html")
    tenant = request.user.get_username()
    try:
        claim = services.claim(tenant, amounts={"usd": MOST_A_CALL_COSTS})
    except (BudgetExceededError, NotFoundError, TenantFrozenError) as refusal:
        return render(request, "shop.html", {"answer": refusal.detail}, status=refusal.status)
    # Should this raise, the hold expires and is booked as an estimate.
    summary, cost = ask_the_model(request.POST.get("text", ""))
    services.settle(tenant, claim.id, amounts={"usd": cost})
    return render(request, "shop.html", {"answer": summary})


def ask_the_model(text: str) -> tuple[str, str]:
    """Stands in for a paid call: it gives the first sentence, for 30 cents."""
    return text.partition(".")[0], "0.30"
