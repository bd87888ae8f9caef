<?xml version="1.0" encoding="UTF-8"?>
<!-- Any root will do, and its other children are ignored. A key that is left out or empty keeps its
     default, or its value from an earlier file. -->
<server>
    <!-- These are the defaults. Named sections inherit them. -->
    <thread_pool>
        <!-- Seconds that a worker above init_create stays idle before it retires. -->
        <timeout> 300.0 </timeout>
        <!-- Workers that start with the pool and never retire. May be 0. -->
        <init_create> 1 </init_create>
        <!-- Workers added at once when a task waits and none is free. -->
        <pre_create> 2 </pre_create>
        <!-- Never exceeded. At most 4096. -->
        <max_create> 8 </max_create>
        <!-- Accepted tasks that have not ended. Past it, add_task returns the task in its error. -->
        <max_pending> 1048576 </max_pending>
        <!-- CPU-bound tasks leave the tick a core, and stay within a CPU quota. -->
        <protect_tick> true </protect_tick>
        <!-- Bytes. 0 is Rust's default. -->
        <stack_size> 0 </stack_size>
        <!-- Seconds after which a running task is named in a warning. 0 is never. -->
        <slow_task> 10 </slow_task>
    </thread_pool>

    <!-- A second pool, whose threads are db-0, db-1 and so on unless <thread_name> says otherwise. -->
    <thread_pool name="db">
        <pre_create> 1 </pre_create>
        <max_create> 3 </max_create>
    </thread_pool>

    <check_queue>
        <!-- Workers beside the caller. Empty is one fewer than there are cores. -->
        <threads></threads>
        <!-- The most checks that a thread takes at once. -->
        <batch_size> 128 </batch_size>
    </check_queue>
</server>
