package java.lang;

import java.lang.reflect.UndeclaredThrowableException;
import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.LongUnaryOperator;
import java.util.function.UnaryOperator;

/**
 * What patched methods call. Every module and class loader can see {@code java.lang}, and to define a class there needs
 * no change to the boot class path, which would cost class data sharing and print a warning.
 */
public final class RetryscopeBridge {
    public static volatile List<BiConsumer<Object, Object>> points;
    /** The rest is used only under {@code inject}. This says how many nanoseconds a wait really takes. */
    public static volatile LongUnaryOperator shortener;
    /** By how many nanoseconds the monotonic clock and the date are put forward. */
    public static volatile long[] skipped;
    public static volatile UnaryOperator<Collection<Object>> authorities;

    private RetryscopeBridge() {}

    public static void reached(Object first, Object second, int point) {
        try {
            points.get(point).accept(first, second);
        } catch (UndeclaredThrowableException meant) {
            // This is how a test is skipped.
            if (meant.getCause() instanceof RuntimeException) throw (RuntimeException) meant.getCause();
        } catch (Throwable ignored) {
            // The program goes on as it would without the agent.
        }
    }

    public static void sleep(long millis) throws InterruptedException {
        sleep(millis, 0);
    }

    public static void sleep(long millis, int nanos) throws InterruptedException {
        long asked = TimeUnit.MILLISECONDS.toNanos(millis);
        long real = shortener.applyAsLong(asked);
        Thread.sleep(real == asked ? millis : TimeUnit.NANOSECONDS.toMillis(real), nanos);
    }

    public static void sleep(Duration span) throws InterruptedException {
        sleep(Math.max(span.toMillis(), 0));
    }

    public static void sleep(TimeUnit unit, long count) throws InterruptedException {
        TimeUnit.NANOSECONDS.sleep(shortener.applyAsLong(unit.toNanos(count)));
    }

    public static long nanoTime() {
        return System.nanoTime() + skipped[0];
    }

    public static long currentTimeMillis() {
        return System.currentTimeMillis() + TimeUnit.NANOSECONDS.toMillis(skipped[1]);
    }

    public static Instant later(Instant now) {
        return now.plusNanos(skipped[1]);
    }

    public static Collection<Object> trusted(Collection<Object> own) {
        return authorities.apply(own);
    }
}
