package retryscope;

import java.io.FileInputStream;
import java.io.IOException;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.util.Collection;
import java.util.LinkedHashSet;

/** The authority of {@code inject}'s responder, which every trust manager gets beside its own. */
final class Authority {
    static final String FILE = System.getenv("RETRYSCOPE_AUTHORITY");

    private Authority() {}

    static Collection<Object> addTo(Collection<Object> own) {
        try (var input = new FileInputStream(FILE)) {
            var both = new LinkedHashSet<Object>(CertificateFactory.getInstance("X.509").generateCertificates(input));
            if (own != null) both.addAll(own);
            return both;
        } catch (IOException | CertificateException unreadable) {
            return own;
        }
    }
}
