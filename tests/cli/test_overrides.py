from alphaledger import Client
from testkit.api import summaries
from tests.cli.test_commands import register, run  # noqa: F401


def test_a_block_is_lifted_by_an_override_or_by_correcting_the_weights(run, register):  # noqa: F811
    for line in "override {} sample_ratio_mismatch", "amend {} --set 'weights=[54, 46]'":
        id = register(feed="batches")
        with Client() as client:
            client.summaries(id, summaries((10_000, 1000), (8500, 1000), metric="paid", variants="ab"))
        code, _, errors = run(line.format(id))
        assert (code, "reason" in errors) == (2, True)
        assert run(line.format(id) + " --reason 'It is 54/46'")[0] == 0
        code, output, _ = run(f"gate {id}")
        assert (code, "It is 54/46" in output, "It is 54/46" in run(f"log {id}")[1]) == (0, True, True)


def test_a_weighted_ledger_says_so(run):  # noqa: F811
    assert "importance-weighted" in run("ledger by-importance --create --weighted")[1]
