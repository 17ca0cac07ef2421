"""The provider contract on stand-ins for three cloud services, and on a paxm plugin."""

import pytest
from support.provider_contract import Contract
from support.provider_fakes import Mem0Cloud, MemosCloud, Paxm, Zep


class TestStandIn(Contract):
    @pytest.fixture(
        params=[Mem0Cloud, Zep, MemosCloud, Paxm], ids=lambda service: service.type
    )
    def server(self, request):
        with request.param() as service:
            yield service
