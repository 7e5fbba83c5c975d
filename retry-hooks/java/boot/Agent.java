package retryscope;

import java.io.DataInputStream;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.lang.instrument.Instrumentation;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;

/**
 * The only class that the program can see. It loads the rest, ASM included, from the jar's {@code private/} folder, so
 * that nothing clashes with the program's libraries, and what is opened to the agent stays closed to the program.
 */
public final class Agent extends ClassLoader {
    private static boolean started;
    private final ZipFile jar;

    private Agent(ZipFile jar) {
        super(null);
        this.jar = jar;
    }

    public static void premain(String options, Instrumentation instrumentation) {
        if (started) return;
        started = true;
        try {
            File jar = new File(Agent.class.getProtectionDomain().getCodeSource().getLocation().toURI());
            Class<?> transformer = new Agent(new ZipFile(jar)).loadClass("retryscope.Transformer");
            transformer.getMethod("install", Instrumentation.class).invoke(null, instrumentation);
        } catch (Throwable ignored) {
            // A JVM older than 17 ends up here. To throw would end the program.
        }
    }

    @Override
    protected Class<?> findClass(String name) throws ClassNotFoundException {
        try (DataInputStream input = new DataInputStream(getResourceAsStream(name))) {
            byte[] bytes = new byte[(int) jar.getEntry("private/" + name).getSize()];
            input.readFully(bytes);
            return defineClass(name, bytes, 0, bytes.length);
        } catch (IOException | RuntimeException missing) {
            throw new ClassNotFoundException(name, missing);
        }
    }

    /** Entries bear a class's name with no suffix, so that scanners of the class path pass them by. */
    @Override
    public InputStream getResourceAsStream(String name) {
        try {
            ZipEntry entry = jar.getEntry("private/" + name);
            return entry == null ? null : jar.getInputStream(entry);
        } catch (IOException unreadable) {
            return null;
        }
    }
}
