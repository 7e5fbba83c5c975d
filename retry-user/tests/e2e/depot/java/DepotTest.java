import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.ByteArrayInputStream;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class DepotTest {
    @Test
    void endless_backoff() throws Exception {
        Depot.track();
    }

    @Test
    void no_wait() throws Exception {
        Depot.weigh();
    }

    @Test
    void retries_403() throws Exception {
        Depot.signIn();
    }

    @Test
    void endless_queue() throws Exception {
        Depot.dispatch(List.of(1, 2, 3));
    }

    @Test
    void endless_state() throws Exception {
        Depot.settle();
    }

    @Test
    void new_key() throws Exception {
        Depot.bill(() -> UUID.randomUUID().toString());
    }

    @Test
    void drained() throws Exception {
        assertEquals(500, Depot.scan(new ByteArrayInputStream(new byte[500])));
    }

    @Test
    void leaks() throws Exception {
        Depot.fileManifest();
    }

    @Test
    void spins() throws Exception {
        Depot.countShelves();
    }

    @Test
    void endless_429() throws Exception {
        Depot.tariff();
    }

    @Test
    void impatient() throws Exception {
        Depot.locate();
    }

    @Test
    void crashes() throws Exception {
        Depot.book();
    }

    @Test
    void sound_counted() throws Exception {
        var attempts = new AtomicInteger();
        Depot.listVans(attempts::incrementAndGet);
        assertEquals(1, attempts.get());
    }

    @Test
    void sound_key() throws Exception {
        Depot.bill(UUID.randomUUID()::toString);
    }

    @Test
    void sound_deadline() throws Exception {
        Depot.awaitGate();
    }

    @Test
    void sound_once() throws Exception {
        Depot.notify(5);
    }

    @Test
    void broken() throws Exception {
        assertEquals(99, Depot.weigh());
    }
}
