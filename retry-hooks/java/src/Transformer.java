package retryscope;

import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import java.util.HashSet;
import java.util.Set;

/** Picks the classes to patch as they load. A JVM that loads none of them runs no more of the agent than this. */
public final class Transformer implements ClassFileTransformer {
    // Read at once, because launchers such as Surefire's overwrite them.
    static final String CLASS_PATH = System.getProperty("java.class.path", "");
    static final String COMMAND = System.getProperty("sun.java.command", "");
    static Instrumentation instrumentation;

    private final Set<String> owners = new HashSet<>();

    private Transformer() {
        for (Point point : Point.values()) owners.add(point.owner);
    }

    public static void install(Instrumentation given) {
        instrumentation = given;
        given.addTransformer(new Transformer(), true);
    }

    @Override
    public byte[] transform(
            Module module, ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
        try {
            return owners.contains(name) ? Patcher.patch(name, bytes) : null;
        } catch (Throwable unknownVersion) {
            return null;
        }
    }
}
