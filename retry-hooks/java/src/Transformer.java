package retryscope;

import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.lang.instrument.UnmodifiableClassException;
import java.security.ProtectionDomain;
import java.util.HashSet;
import java.util.Set;

/** Picks the classes to patch as they load. */
public final class Transformer implements ClassFileTransformer {
    // Read at once, because launchers such as Surefire's overwrite them.
    static final String CLASS_PATH = System.getProperty("java.class.path", "");
    static final String COMMAND = System.getProperty("sun.java.command", "");
    static Instrumentation instrumentation;

    private final Set<String> owners = new HashSet<>();
    // Read now, since to load a class of the agent's from within `transform` would call that again.
    private final boolean shortens = Clocks.IS_ON;
    private final Set<String> dates = shortens ? Clocks.DATES : Set.of();

    private Transformer() {
        for (Point point : Point.values()) {
            if (point.isOn()) owners.add(point.owner);
        }
    }

    public static void install(Instrumentation given) throws UnmodifiableClassException {
        instrumentation = given;
        given.addTransformer(new Transformer(), true);
        // Thread is loaded already. If this waited for an attempt, running threads would print no line for Thread.run.
        given.retransformClasses(Thread.class);
        if (!Clocks.IS_ON) return;
        for (Class<?> type : given.getAllLoadedClasses()) {
            if (Clocks.DATES.contains(type.getName().replace('.', '/'))) given.retransformClasses(type);
        }
    }

    @Override
    public byte[] transform(
            Module module, ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
        try {
            if (owners.contains(name)) return Patcher.patch(name, bytes);
            boolean isJdk = loader == null || loader == ClassLoader.getPlatformClassLoader();
            boolean hasClocks = isJdk ? dates.contains(name) : shortens && loader != getClass().getClassLoader();
            return hasClocks ? Clocks.patch(bytes) : null;
        } catch (Throwable unknownVersion) {
            return null;
        }
    }
}
