//! Verifies a block's Ed25519 signatures on every core, and names the forged one in a tampered block.

use std::time::{Duration, Instant};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use tickpool::{CheckQueue, CheckQueueConfig};

const TRANSACTION_COUNT: usize = 500;
const INPUT_COUNT: usize = 4;

struct Input {
    owner: VerifyingKey,
    message: String,
    signature: Signature,
}

#[derive(Debug, PartialEq)]
struct Forged {
    transaction: usize,
    input: usize,
}

fn verify_block(queue: &CheckQueue, block: &[Vec<Input>]) -> Result<(), Forged> {
    queue.run(|control| {
        for (transaction, inputs) in block.iter().enumerate() {
            control.add(inputs.iter().enumerate().map(|(input, signed)| {
                move || {
                    let verdict =
                        signed.owner.verify_strict(signed.message.as_bytes(), &signed.signature);
                    verdict.map_err(|_| Forged { transaction, input })
                }
            }));
        }
        Ok(())
    })
}

fn measure_min_time(queue: &CheckQueue, block: &[Vec<Input>]) -> Duration {
    let measure_time = |_| {
        let start = Instant::now();
        assert_eq!(verify_block(queue, block), Ok(()));
        start.elapsed()
    };
    (0..5).map(measure_time).fold(Duration::MAX, Duration::min)
}

fn make_signed_input(transaction: usize, input: usize) -> Input {
    // Good enough for a demonstration, and not for a real key.
    let key = SigningKey::from_bytes(&std::array::from_fn(|_| fastrand::u8(..)));
    let message = format!("transaction {transaction} spends coin {input}");
    Input { owner: key.verifying_key(), signature: key.sign(message.as_bytes()), message }
}

fn main() -> anyhow::Result<()> {
    let make_transaction =
        |index| (0..INPUT_COUNT).map(|input| make_signed_input(index, input)).collect();
    let mut block: Vec<Vec<_>> = (0..TRANSACTION_COUNT).map(make_transaction).collect();

    let config = CheckQueueConfig::default();
    let thread_count = config.threads + 1;
    let queue = CheckQueue::from_config(config)?;
    let serial_time = measure_min_time(&CheckQueue::new(0, 128)?, &block);
    let parallel_time = measure_min_time(&queue, &block);
    let signature_count = TRANSACTION_COUNT * INPUT_COUNT;
    let speed_up = serial_time.div_duration_f64(parallel_time);
    println!(
        "{signature_count} signatures: {serial_time:.1?} on one thread, {parallel_time:.1?} on {thread_count}: {speed_up:.2}x"
    );

    block[321][2].message.push_str(", and a million more");
    let verdict = verify_block(&queue, &block);
    println!("after tampering: {verdict:?}");
    assert_eq!(verdict, Err(Forged { transaction: 321, input: 2 }));
    Ok(())
}
