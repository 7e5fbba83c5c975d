package retryscope;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Field;
import java.lang.reflect.Member;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Reads the JDK's and JUnit's internals. If one is renamed this fails in the agent, and not in a patched method. */
final class Reflection {
    private static final ClassValue<Map<String, Member>> MEMBERS = new ClassValue<>() {
        @Override
        protected Map<String, Member> computeValue(Class<?> type) {
            return new ConcurrentHashMap<>();
        }
    };

    private Reflection() {}

    /** Follows a path of fields, and of methods, whose names end in {@code ()}. */
    static Object get(Object from, String... path) {
        try {
            for (String step : path) {
                Map<String, Member> members = MEMBERS.get(from.getClass());
                Member member = members.get(step);
                if (member == null) {
                    member = find(from.getClass(), step);
                    open(member.getDeclaringClass());
                    ((AccessibleObject) member).setAccessible(true);
                    members.put(step, member);
                }
                from = member instanceof Field field ? field.get(from) : ((Method) member).invoke(from);
            }
            return from;
        } catch (ReflectiveOperationException missing) {
            throw new IllegalStateException(missing);
        }
    }

    /** Opens a class's package to the agent's class loader alone. */
    static void open(Class<?> type) {
        Module agent = Reflection.class.getModule();
        if (type.getModule().isOpen(type.getPackageName(), agent)) return;
        var opens = Map.of(type.getPackageName(), Set.of(agent));
        Transformer.instrumentation.redefineModule(type.getModule(), Set.of(), Map.of(), opens, Set.of(), Map.of());
    }

    private static Member find(Class<?> type, String step) throws NoSuchMethodException {
        String name = step.replace("()", "");
        for (Class<?> owner = type; owner != null; owner = owner.getSuperclass()) {
            try {
                return step.endsWith("()") ? owner.getDeclaredMethod(name) : owner.getDeclaredField(name);
            } catch (NoSuchMethodException | NoSuchFieldException inherited) {
                continue;
            }
        }
        return type.getMethod(name); // An interface's default method.
    }
}
