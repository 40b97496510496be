package io.waypost.tck;

import io.waypost.harness.Command;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipException;
import java.util.zip.ZipFile;
import picocli.CommandLine;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** Runs the Jakarta Messaging TCK in shards, each a JVM with brokers of its own, and prints the counts. */
@CommandLine.Command(name = "integration-tests/tck", sortOptions = false, showDefaultValues = true,
        description = "Runs the Jakarta Messaging TCK through Waypost's JNDI provider, on brokers that it starts.")
public final class Tck implements Callable<Integer> {
    @Parameters(paramLabel = "JAR", arity = "1..*",
            description = "The TCK's jar, and that of its common classes if they are separate.")
    List<Path> jars;

    @Option(names = "--prefetch", paramLabel = "0|default", description = "Qpid JMS's prefetch.")
    String prefetch = "0";

    @Option(names = "--layout", paramLabel = "single|gateway|spread|cluster", description = "The brokers to start.")
    Layout layout = Layout.SINGLE;

    @Option(names = "--auth", description = "Create users, and make the tests log in.")
    boolean auth;

    @Option(names = "--classes", paramLabel = "REGEX", description = "Run only classes with this in their full name.")
    Pattern classes = Pattern.compile(".");

    @Option(names = "--shards", paramLabel = "N", description = "How many parts run side by side.")
    int shards = 1;

    @Option(names = "--timeout", paramLabel = "SECONDS", description = "When a test counts as hung.")
    int timeout = 120;

    @Option(names = "--logs", paramLabel = "DIR", description = "An empty or new folder for logs and brokers' data.")
    Path logs;

    @Option(names = {"-h", "--help"}, usageHelp = true, description = "Show this.")
    boolean help;

    /** Set in the JVMs that this one starts. */
    @Option(names = "--shard", hidden = true)
    Integer shard;

    private String[] arguments;

    public static void main(String[] arguments) {
        Tck tck = new Tck();
        tck.arguments = arguments;
        System.exit(new CommandLine(tck).setCaseInsensitiveEnumValuesAllowed(true).execute(arguments));
    }

    @Override
    public Integer call() throws Exception {
        require(List.of("0", "default").contains(prefetch), "--prefetch takes 0 or default");
        require(shards >= 1 && shards <= 64 && timeout >= 1, "--shards takes 1 to 64, and --timeout 1 or more");
        for (Path jar : jars) {
            require(Files.isRegularFile(jar), jar + " is not a file; give the path of the TCK's jar");
        }
        List<String> selected = testClasses();
        require(!selected.isEmpty(), "no TCK class in " + jars + " matches " + classes);
        shards = Math.min(shards, selected.size());
        if (shard != null) {
            new Shard(this, logs.resolve("shard-" + shard)).run(selected);
            return 0;
        }
        return runShards();
    }

    private void require(boolean condition, String remedy) {
        if (!condition) {
            throw new CommandLine.ParameterException(new CommandLine(new Tck()), remedy);
        }
    }

    /** The tests that need no container; large classes first, so that the shards end together. */
    private List<String> testClasses() throws IOException {
        Set<String> names = new LinkedHashSet<>();
        for (Path jar : jars) {
            try (ZipFile zip = new ZipFile(jar.toFile())) {
                zip.stream().sorted(Comparator.comparingLong(ZipEntry::getSize).reversed())
                        .map(entry -> entry.getName().replace('/', '.'))
                        .filter(name -> name.matches("com\\.sun\\.ts\\.tests\\.jms\\.core(20)?\\..*IT\\.class"))
                        .map(name -> name.substring(0, name.lastIndexOf('.')))
                        .filter(classes.asPredicate()).forEach(names::add);
            } catch (ZipException e) {
                require(false, jar + " is not a jar; give the path of the TCK's jar");
            }
        }
        return List.copyOf(names);
    }

    private int runShards() throws Exception {
        List<String> shared = new ArrayList<>(List.of(arguments));
        if (logs == null) {
            logs = Files.createTempDirectory("waypost-tck-");
            shared.add("--logs=" + logs);
        }
        try (Stream<Path> present = Files.list(Files.createDirectories(logs))) {
            require(present.findAny().isEmpty(), logs + " is not empty; choose another folder for --logs");
        }
        System.out.println("logs are in " + logs);
        String classPath = Stream.concat(Stream.of(System.getProperty("java.class.path")),
                jars.stream().map(Path::toString)).collect(Collectors.joining(File.pathSeparator));
        List<Process> processes = new CopyOnWriteArrayList<>();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> processes.forEach(Process::destroy)));
        for (int i = 0; i < shards; i++) {
            Path folder = Files.createDirectories(logs.resolve("shard-" + i));
            ProcessBuilder java = Command.java(classPath, Tck.class.getName(), "--shard=" + i);
            java.command().addAll(shared);
            processes.add(java.redirectErrorStream(true).redirectOutput(folder.resolve("output").toFile()).start());
        }

        List<String> results = new ArrayList<>();
        boolean complete = true;
        for (int i = 0; i < shards; i++) {
            Path folder = logs.resolve("shard-" + i);
            if (processes.get(i).waitFor() != 0) {
                System.out.println("shard " + i + " broke off, or a server panicked; see " + folder.resolve("output"));
                complete = false;
            }
            if (Files.exists(folder.resolve(Shard.RESULTS))) {
                results.addAll(Files.readAllLines(folder.resolve(Shard.RESULTS)));
            }
        }
        List<String> failed = results.stream().filter(line -> !line.startsWith(Shard.PASSED)).sorted().toList();
        failed.forEach(System.out::println);
        System.out.printf("%d tests, %d passed, %d failed (layout %s, prefetch %s, authentication %s)%s%n",
                results.size(), results.size() - failed.size(), failed.size(), layout.name().toLowerCase(Locale.ROOT),
                prefetch, auth ? "on" : "off", complete ? "" : "; the run is incomplete");
        return complete && failed.isEmpty() ? 0 : 1;
    }
}
