import static org.junit.Assert.assertFalse;

import java.net.URI;
import org.junit.Test;

/** Three tests that ask once, one that retries, and one whose retry path throws. The server in URL must fail. */
public class JUnit4Cases {
    private final URI url = URI.create(System.getenv("URL"));

    @Test
    public void asksOnce() {
        assertFalse(Client.succeeds(url));
    }

    @Test
    public void asksOnceMore() {
        assertFalse(Client.succeeds(url));
    }

    @Test(timeout = 30_000)
    public void asksOnAnotherThread() {
        assertFalse(Client.succeeds(url));
    }

    @Test
    public void retries() {
        for (int attempt = 0; attempt < 30; attempt++) {
            assertFalse(Client.succeeds(url)); // loop
        }
    }

    /** The only test that fails. */
    @Test
    public void overflows() throws InterruptedException {
        Client.overflowBackoff(url);
    }
}
