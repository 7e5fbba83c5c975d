package java.lang;

import java.util.List;
import java.util.function.BiConsumer;

/**
 * What patched methods call. Every module and class loader can see {@code java.lang}, and to define a class there needs
 * no change to the boot class path, which would cost class data sharing and print a warning.
 */
public final class RetryscopeBridge {
    public static volatile List<BiConsumer<Object, Object>> points;

    private RetryscopeBridge() {}

    public static void reached(Object first, Object second, int point) {
        try {
            points.get(point).accept(first, second);
        } catch (Throwable ignored) {
            // The program goes on as it would without the agent.
        }
    }
}
