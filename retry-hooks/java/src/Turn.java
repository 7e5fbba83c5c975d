package retryscope;

import java.lang.reflect.UndeclaredThrowableException;
import java.util.concurrent.Semaphore;

/** Under {@code inject}, has tests take turns, and skips those that the run does not need. */
final class Turn {
    private static final Semaphore FREE = new Semaphore(1, true);
    private static volatile Test holder;
    private static boolean isGranted;

    private Turn() {}

    /** Throws {@code skip}, which is the class with which {@code runner}'s library skips a test. */
    static void skipIfUnwanted(Object runner, String skip) {
        String name = nameOfCurrent();
        if (name == null || Control.ask("wants", "", name, true)) return;
        try {
            Class<?> type = Class.forName(skip, true, runner.getClass().getClassLoader());
            throw new UndeclaredThrowableException((Throwable) type.getConstructor(String.class).newInstance("retryscope"));
        } catch (ReflectiveOperationException missing) {
            throw new IllegalStateException(missing);
        }
    }

    static void begin() {
        String name = nameOfCurrent();
        if (name == null) return;
        FREE.acquireUninterruptibly();
        holder = Test.current();
        isGranted = Control.ask("begin", "", name, false);
    }

    /** What it does from now on gets no fault. */
    static void cleanUp(Test test) {
        if (test != null && test == holder && isGranted) Control.ask("over", "", "", false);
    }

    static void end(Test test, boolean hasPassed) {
        if (test == null || test != holder) return;
        holder = null;
        if (isGranted) Control.ask("end", hasPassed ? "passed" : "failed", "", false);
        Clocks.putDateBack();
        FREE.release();
    }

    /** Null outside {@code inject}, and for a test that the one with the turn runs as a part of itself. */
    private static String nameOfCurrent() {
        Test test = Control.FOLDER == null ? null : Test.current();
        return test == null || test.isWithin(holder) ? null : test.name();
    }
}
