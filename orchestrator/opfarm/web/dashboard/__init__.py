"""The dashboard. Its pages only read; each button calls the JSON API, which checks the role again."""

from fastapi import APIRouter

from opfarm.web.dashboard import assets, comparisons, fleet, jobs, login, results, submit, sweeps

router = APIRouter(include_in_schema=False)
for _pages in (assets, login, fleet, jobs, results, submit, comparisons, sweeps):
    router.include_router(_pages.router)
