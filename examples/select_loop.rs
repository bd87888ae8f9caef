//! A server with no fixed tick: it sleeps until there is a request or a result.

use std::thread;
use std::time::Duration;

use crossbeam_channel::{select, unbounded};
use tickpool::{Config, ThreadPool, task};

fn main() -> anyhow::Result<()> {
    let (client, requests) = unbounded();
    thread::spawn(move || {
        for limit in [10_u64, 1000, 100_000] {
            client.send(limit).expect("the server outlives its client");
            thread::sleep(Duration::from_millis(50));
        }
    });

    let mut pool = ThreadPool::new(Config::default())?;
    let ready = pool.ready();
    let mut response_count = 0;
    loop {
        select! {
            recv(requests) -> request => {
                let Ok(limit) = request else { break };
                let sum = task(move || (1..=limit).sum::<u64>());
                pool.add_task(sum.on_completed(move |response_count: &mut u32, sum| {
                    println!("the sum up to {limit} is {sum:?}");
                    *response_count += 1;
                }))?;
            }
            recv(ready) -> _ => {
                pool.tick(&mut response_count);
            }
        }
    }
    pool.shutdown(&mut response_count, Duration::from_secs(30));
    assert_eq!(response_count, 3);
    Ok(())
}
