import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTimeoutPreemptively;

import java.net.URI;
import java.time.Duration;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;

/** Six tests that ask once, one that retries, and one whose retry path throws. The server in URL must fail. */
class JUnit5Cases {
    private final URI url = URI.create(System.getenv("URL"));

    @Test
    void asksOnce() {
        assertFalse(Client.succeeds(url));
    }

    @Test
    void asksOnceMore() {
        assertFalse(Client.succeeds(url));
    }

    @Test
    void asksOnAnotherThread() {
        assertFalse(assertTimeoutPreemptively(Duration.ofSeconds(30), () -> Client.succeeds(url)));
    }

    @RepeatedTest(3)
    void asksOnceEachTime() {
        assertFalse(Client.succeeds(url));
    }

    @Test
    void retries() {
        for (int attempt = 0; attempt < 30; attempt++) {
            assertFalse(Client.succeeds(url)); // loop
        }
    }

    /** The only test that fails. */
    @Test
    void overflows() throws InterruptedException {
        Client.overflowBackoff(url);
    }
}
