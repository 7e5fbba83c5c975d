package retryscope;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.security.CodeSource;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.jar.JarFile;

/** Whose code a class is, and where its source file lies. */
final class Source {
    /** The JDK's and the agent's. */
    static final Source HIDDEN = new Source("jdk", null);

    private static final ClassValue<Source> OF_CLASS = new ClassValue<>() {
        @Override
        protected Source computeValue(Class<?> type) {
            return classify(type);
        }
    };
    private static final File MAIN_JAR = mainJar();
    private static final String MAIN_PACKAGES = mainPackages();

    /** A library's jar, or null for the program's own code. */
    final String jar;
    /** The JSON of this class's frames, since most recur in every test's stack. It goes when the class does. */
    final Map<String, String> spelt = new ConcurrentHashMap<>();
    /** The folder, jar or source file that own code was loaded from. */
    private final File location;
    private volatile String file;

    private Source(String jar, File location) {
        this.jar = jar;
        this.location = location;
    }

    static Source of(Class<?> type) {
        return OF_CLASS.get(type);
    }

    static boolean isJdk(String module) {
        return module != null && (module.startsWith("java.") || module.startsWith("jdk."));
    }

    boolean isOwn() {
        return jar == null;
    }

    /** The absolute path of own code that is found, and otherwise the path within the source tree. */
    String file(StackTraceElement element) {
        if (file != null) return file;
        String type = element.getClassName().replace('.', '/');
        String name = element.getFileName();
        String folder = type.substring(0, type.lastIndexOf('/') + 1);
        String path = name == null ? type.split("\\$")[0] + ".java" : folder + name;
        if (!isOwn()) return file = path;
        if (location.getName().endsWith(".java") && location.getName().equals(name)) return file = location.getPath();
        for (File root : sourceRoots()) {
            if (new File(root, path).isFile()) return file = new File(root, path).toPath().normalize().toString();
        }
        return file = path;
    }

    private List<File> sourceRoots() {
        String from = location.getPath();
        List<File> roots = new ArrayList<>();
        int maven = from.lastIndexOf("/target/"), gradle = from.lastIndexOf("/build/");
        if (maven >= 0 || gradle >= 0) {
            String set = location.getName().equals("test-classes") ? "test" : "main";
            if (gradle > maven && location.isDirectory()) set = location.getName();
            for (String language : List.of("java", "kotlin", "scala", "groovy")) {
                roots.add(new File(from.substring(0, Math.max(maven, gradle)) + "/src/" + set, language));
            }
        }
        roots.add(location.isDirectory() ? location : location.getParentFile());
        for (String root : List.of("", "src", "src/main/java", "src/test/java")) {
            roots.add(new File(root).getAbsoluteFile());
        }
        return roots;
    }

    private static Source classify(Class<?> type) {
        ClassLoader loader = type.getClassLoader();
        if (loader == null || loader == Source.class.getClassLoader()) return HIDDEN;
        CodeSource code = type.getProtectionDomain().getCodeSource();
        URL url = code == null ? null : code.getLocation();
        if (url == null || isJdk(type.getModule().getName())) return HIDDEN;
        if (url.getProtocol().equals("jrt")) return new Source(url.getPath().replace("/", ""), null);
        String path = decoded(url.getPath());
        if (path.startsWith("file:") || path.startsWith("nested:")) path = path.substring(path.indexOf(':') + 1);
        // Spring Boot's jars hold the program's classes in a folder, and its libraries as jars.
        boolean nested = path.contains("!") && path.contains("-INF/classes");
        if (nested) return new Source(null, new File(path.split("/?!")[0]));
        var location = new File(path.endsWith("!/") ? path.substring(0, path.length() - 2) : path);
        boolean own = path.endsWith(".java") || location.isDirectory() || isInMainJar(type.getName(), location);
        return own ? new Source(null, location.getAbsoluteFile()) : new Source(location.getName(), null);
    }

    private static String decoded(String path) {
        try {
            return URLDecoder.decode(path.replace("+", "%2B"), StandardCharsets.UTF_8);
        } catch (IllegalArgumentException neverEncoded) {
            return path;
        }
    }

    private static boolean isInMainJar(String type, File location) {
        boolean launcher = type.startsWith("org.junit.") || type.startsWith("org.springframework.boot.loader.");
        return location.equals(MAIN_JAR) && type.startsWith(MAIN_PACKAGES) && !launcher;
    }

    /** Under -jar, the class path is the jar, and the command starts with it. */
    private static File mainJar() {
        try {
            var jar = new File(Transformer.CLASS_PATH);
            boolean isCommand = Transformer.COMMAND.startsWith(Transformer.CLASS_PATH);
            return isCommand && jar.isFile() ? jar.getCanonicalFile() : null;
        } catch (IOException unknown) {
            return null;
        }
    }

    /** A shaded jar holds libraries too, so own code must share the main class's domain, such as "com.example.". */
    private static String mainPackages() {
        if (MAIN_JAR == null) return "";
        try (var jar = new JarFile(MAIN_JAR, false)) {
            String[] parts = jar.getManifest().getMainAttributes().getValue("Main-Class").split("\\.");
            int domain = parts.length > 3 && parts[1].equals("github") ? 3 : 2;
            return parts.length > domain ? String.join(".", List.of(parts).subList(0, domain)) + "." : "";
        } catch (IOException | RuntimeException unknown) {
            return "";
        }
    }
}
