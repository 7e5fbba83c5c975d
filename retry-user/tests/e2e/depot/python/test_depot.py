import io
import uuid

import depot


def test_endless_backoff():
    depot.track()


def test_no_wait():
    depot.weigh()


def test_retries_403():
    depot.sign_in()


def test_endless_queue():
    depot.dispatch([1, 2, 3])


def test_endless_state():
    depot.settle()


def test_new_key():
    depot.bill()


def test_drained():
    assert depot.scan(io.BytesIO(b"x" * 500)) == 500


def test_leaks():
    depot.file_manifest()


def test_spins():
    depot.count_shelves()


def test_endless_429():
    depot.tariff()


def test_impatient():
    depot.locate()


def test_crashes():
    depot.book()


def test_sound_counted():
    attempts: list[int] = []
    depot.list_vans(lambda: attempts.append(1))
    assert attempts == [1]


def test_sound_key():
    depot.bill(str(uuid.uuid4()))


def test_sound_deadline():
    depot.await_gate()


def test_sound_once():
    depot.notify(5)


def test_broken():
    assert depot.weigh() == 99
