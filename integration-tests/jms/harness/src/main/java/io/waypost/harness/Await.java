package io.waypost.harness;

import java.time.Duration;
import java.util.concurrent.Callable;

/** Waits for conditions, with a deadline that only a real fault exceeds. */
public final class Await {
    /** {@code -Ddeadline=SECONDS} makes failing tests end sooner. */
    public static final Duration DEADLINE = Duration.ofSeconds(Long.getLong("deadline", 60));

    private Await() {
    }

    public static void until(String what, Callable<Boolean> condition) throws Exception {
        long end = System.nanoTime() + DEADLINE.toNanos();
        for (long pause = 10; !condition.call(); pause = Math.min(pause * 2, 250)) {
            if (System.nanoTime() > end) {
                throw new AssertionError("waited " + DEADLINE.toSeconds() + " s in vain until " + what);
            }
            Thread.sleep(pause);
        }
    }
}
