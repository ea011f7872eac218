"""Memory that climbs to its limit over many steps."""

from harness import TOY, weights

LEAKY = ["--memory-limit", "200M", "--checkpoint-every", "1h", "--", TOY, "leak_kib=1024", "pace=20000"]


def test_a_leak_is_saved_and_restarted_before_it_reaches_the_limit(box):
    job = box.supervise(*LEAKY, "steps=250").ends()
    assert (box.causes(), box.status()["knobs"]) == (["host-memory"], {})
    assert "as in a leak" in job.err
    assert box.events("restored")[0]["step"] > 150
    assert weights(job.out) == box.undisturbed("steps=250")


def test_a_job_that_levels_off_near_its_limit_is_left_alone(box):
    box.supervise(*LEAKY, "leak_steps=178", "steps=250").ends()
    assert box.causes() == []
