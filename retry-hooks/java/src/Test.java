package retryscope;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** A running test, and the threads that work for it. */
final class Test {
    /** By the runner's description. */
    private static final Map<Object, Test> RUNNING = new ConcurrentHashMap<>();
    private static final ThreadLocal<Test> CURRENT = new InheritableThreadLocal<>();

    private final Thread thread = Thread.currentThread();
    /** The test that this one interrupts on its thread, as in a work-stealing pool. */
    private final Test outer = current();
    /** Null once it has finished. */
    private volatile Object description;
    private String id;

    static void started(Object description) {
        var test = new Test();
        test.description = description;
        if (RUNNING.putIfAbsent(description, test) == null) CURRENT.set(test);
    }

    static void finished(Object description) {
        Test test = RUNNING.remove(description);
        if (test == null) return;
        Turn.end(test, true);
        test.description = null;
        if (CURRENT.get() == test) CURRENT.set(test.outer);
    }

    static Test describedBy(Object description) {
        return RUNNING.get(description);
    }

    /** The test that this thread runs or was started by, or null. */
    static Test current() {
        Test test = CURRENT.get();
        if (test == null || test.description == null) return null;
        if (test.thread == Thread.currentThread() || RUNNING.size() == 1) return test;
        // Tests that run side by side may share a pool. JUnit's threads for timeouts serve only one.
        String name = Thread.currentThread().getName();
        return name.equals("Time-limited test") || name.startsWith("junit-") && name.contains("timeout") ? test : null;
    }

    String name() {
        return JUnit.name(description);
    }

    boolean isWithin(Test other) {
        return this == other || outer != null && outer.isWithin(other);
    }

    static String idOf(Test test) {
        return test == null ? Notes.NONE : test.id();
    }

    private synchronized String id() {
        if (id != null) return id;
        String name = name();
        if (name == null) return id = Notes.NONE;
        id = Notes.newId();
        // Attempts bear the id themselves, so the thread is not left marked.
        Notes.send("t" + id + Notes.quoted(name.substring(0, Math.min(name.length(), 600))));
        Notes.send("t" + Notes.NONE);
        return id;
    }
}
