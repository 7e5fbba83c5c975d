package retryscope;

/** A Java thread, where the kernel cannot tell it by the thread that makes the system call. */
final class Task {
    private static final ThreadLocal<Task> CURRENT = new ThreadLocal<>();

    final boolean virtual = Thread.currentThread().getClass().getName().equals("java.lang.VirtualThread");
    private String id = Notes.NONE;
    private String call = Notes.NONE;

    static Task current() {
        Task task = CURRENT.get();
        if (task == null) CURRENT.set(task = new Task());
        return task;
    }

    String id() {
        if (id.equals(Notes.NONE)) id = Notes.newId();
        return id;
    }

    /** None, unless an attempt has borne it. */
    String idIfUsed() {
        return id;
    }

    /** It has just read from this incoming request. A virtual thread says so while it still has the same carrier. */
    void read(String request) {
        if (virtual && !request.equals(call)) Notes.send("c" + request);
        call = request;
    }

    /** The id of the incoming request that it read last, made known to the probes. */
    String call() {
        if (!virtual && !call.equals(Notes.NONE)) Notes.send("c" + call);
        return call;
    }
}
