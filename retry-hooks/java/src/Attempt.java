package retryscope;

/** All that an {@code a} note says, gathered on the thread that makes the request. */
final class Attempt {
    static volatile boolean anyMade;

    private final Site site;
    private final String note;

    private Attempt(Stack stack, String task, String call) {
        anyMade = true;
        site = Site.of(stack);
        String depth = Notes.padded(Integer.toString(Math.min(stack.depth, 9999)), 4);
        note = "a" + site.id + stack.place() + task + call + Test.idOf(Test.current()) + depth;
    }

    /** For a connect or write that this thread is about to make, or null if it may be making it for another. */
    static Attempt onThisThread() {
        Stack stack = Stack.current();
        if (stack.isEmpty() || stack.depth == 0 && !stack.blocking) return null;
        Task task = Task.current();
        // The kernel knows a platform thread, and which request that read last.
        return task.virtual ? new Attempt(stack, task.id(), task.call()) : new Attempt(stack, Notes.NONE, Notes.NONE);
    }

    /** For a request that this thread hands over, or null if it is the JDK's own, such as a proxy's CONNECT. */
    static Attempt forAnotherThread() {
        Stack stack = Stack.current();
        Task task = Task.current();
        return stack.isEmpty() ? null : new Attempt(stack, task.id(), task.call());
    }

    void announce() {
        site.define();
        Notes.send(note);
    }
}
