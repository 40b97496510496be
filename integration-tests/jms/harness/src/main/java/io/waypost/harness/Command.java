package io.waypost.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Runs programs that end by themselves. */
public final class Command {
    private Command() {
    }

    /** Returns what the program printed on stdout; any status but 0 is an error that quotes its output. */
    public static String run(ProcessBuilder program) throws IOException, InterruptedException {
        Path out = Files.createTempFile("waypost-", ".out");
        Path err = Files.createTempFile("waypost-", ".err");
        Process process = null;
        try {
            process = program.redirectOutput(out.toFile()).redirectError(err.toFile()).start();
            process.getOutputStream().close();
            boolean ended = process.waitFor(Await.DEADLINE.toSeconds() * 2, TimeUnit.SECONDS);
            if (!ended || process.exitValue() != 0) {
                throw new IOException(String.join(" ", program.command())
                        + (ended ? " ended with status " + process.exitValue() : " did not end") + ":\n"
                        + Files.readString(out) + Files.readString(err));
            }
            return Files.readString(out);
        } finally {
            if (process != null) {
                process.destroyForcibly();
            }
            Files.delete(out);
            Files.delete(err);
        }
    }

    /** The JVM that runs us, tuned for a short life. */
    public static ProcessBuilder java(String classPath, String... arguments) {
        String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
        ProcessBuilder program =
                new ProcessBuilder(java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath);
        program.command().addAll(List.of(arguments));
        return program;
    }
}
