"""What the fault runs and the fuzzing of store files have found."""

from itertools import islice

from chaos.fuzz import files, mutations


def test_no_harm_to_a_store_file_stops_values_or_loses_them_in_silence():
    target = files.TARGETS["store-file"]
    for seed in [b"\x7f sedse", b"z\ny seed", *islice(mutations(target.seeds, 1), 150)]:
        target.run(seed)


def test_a_stop_keeps_the_room_that_a_start_on_a_full_disk_needs(gateway):
    gateway.start().stop()
    for name in ("store.db-shm", "journal.db-shm"):
        assert (gateway.folder / "data" / name).stat().st_blocks * 512 >= 32 << 10
