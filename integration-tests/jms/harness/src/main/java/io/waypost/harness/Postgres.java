package io.waypost.harness;

import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;

/** A PostgreSQL server on a free loopback port, which lasts as long as this JVM. */
public final class Postgres {
    /** PostgreSQL refuses to run as root. */
    private static final boolean ROOT = "root".equals(System.getProperty("user.name"));

    private Postgres() {
    }

    /** Starts one and returns its URL. */
    public static String start() throws Exception {
        Path programs = programs();
        Path folder = Files.createTempDirectory("waypost-postgres-");
        if (ROOT) {
            Files.setOwner(folder,
                    folder.getFileSystem().getUserPrincipalLookupService().lookupPrincipalByName("nobody"));
        }
        int port;
        try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            port = free.getLocalPort();
        }
        run(folder, programs.resolve("initdb"), "-D", "data", "-U", "waypost", "-A", "trust", "-E", "UTF8", "-N");
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                run(folder, programs.resolve("pg_ctl"), "-D", "data", "-m", "immediate", "stop");
                Domain.remove(folder);
            } catch (IOException | InterruptedException e) {
                System.err.println("PostgreSQL in " + folder + " did not stop: " + e.getMessage());
            }
        }));
        run(folder, programs.resolve("pg_ctl"), "-D", "data", "-l", "log", "-w", "-o",
                "-h 127.0.0.1 -k '' -p " + port, "start");
        return "postgres://waypost@127.0.0.1:" + port + "/postgres";
    }

    private static void run(Path folder, Path program, String... arguments) throws IOException, InterruptedException {
        List<String> command = new ArrayList<>(ROOT ? List.of("runuser", "-u", "nobody", "--") : List.of());
        command.add(program.toString());
        command.addAll(List.of(arguments));
        Command.run(new ProcessBuilder(command).directory(folder.toFile()));
    }

    private static Path programs() {
        File[] debian = new File("/usr/lib/postgresql").listFiles();
        Stream<Path> installed = Stream.of(debian == null ? new File[0] : debian)
                .sorted(Comparator.reverseOrder()).map(version -> version.toPath().resolve("bin"));
        return Stream.concat(Stream.of(System.getenv("PATH").split(File.pathSeparator)).map(Path::of), installed)
                .filter(folder -> Files.isExecutable(folder.resolve("initdb")))
                .findFirst()
                .orElseThrow(() -> new IllegalStateException(
                        "PostgreSQL's initdb is missing; install the package postgresql or put it on PATH"));
    }
}
