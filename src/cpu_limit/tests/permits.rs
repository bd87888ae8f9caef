use crate::cpu_limit::permits::{Capacity, Lease, Permit, Permits};

const PERMITS: [Permit; 3] = [Permit::Regular, Permit::Borrowed, Permit::Exempt];
const REGULAR_COUNT: usize = 2;
const TOTAL_COUNT: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum ModelState {
    Idle,
    Uncounted,
    Holding(Permit),
}

/// Whether the worker at `index` could have `permit` in place of what it holds.
fn is_available(states: &[ModelState], index: usize, permit: Permit) -> bool {
    let count_holders = |permit| {
        let others = states.iter().enumerate().filter(|&(other, _)| other != index);
        others.filter(|&(_, &state)| state == ModelState::Holding(permit)).count()
    };
    let regular_count = count_holders(Permit::Regular);
    let has_core = regular_count + count_holders(Permit::Borrowed) < TOTAL_COUNT;
    match permit {
        Permit::Regular => has_core && regular_count < REGULAR_COUNT,
        Permit::Borrowed => has_core,
        Permit::Exempt => count_holders(Permit::Exempt) == 0,
    }
}

#[test]
fn random_operations_match_a_model() {
    let mut random = fastrand::Rng::with_seed(1);
    let permits = Permits::default();
    permits.set_capacity(Capacity { regular_count: REGULAR_COUNT, total_count: TOTAL_COUNT });
    assert_eq!(permits.regular_capacity(), REGULAR_COUNT);
    let leases: [Lease; 6] = Default::default();
    let mut states = [ModelState::Idle; 6];
    for _ in 0..3000 {
        let index = random.usize(..leases.len());
        let lease = &leases[index];
        let permit = PERMITS[random.usize(..PERMITS.len())];
        let holds_permit = states[index] == ModelState::Holding(permit);
        let is_free = is_available(&states, index, permit);
        assert_eq!(permits.is_available(permit, lease.get_permit()), is_free, "{states:?}");
        match random.u8(..8) {
            0 => {
                permits.force_acquire(lease);
                states[index] = ModelState::Holding(Permit::Regular);
            }
            1 => {
                permits.start_uncounted(lease);
                states[index] = ModelState::Uncounted;
            }
            2 => {
                permits.release(lease);
                states[index] = ModelState::Idle;
            }
            3 => {
                permits.expire(lease, permit);
                if holds_permit {
                    states[index] = ModelState::Uncounted;
                }
            }
            4 => {
                permits.recount(lease);
                if states[index] == ModelState::Uncounted {
                    states[index] = ModelState::Holding(Permit::Regular);
                }
            }
            _ => {
                let is_acquired = holds_permit || is_free;
                assert_eq!(permits.try_acquire(lease, permit), is_acquired, "{states:?}");
                states[index] =
                    if is_acquired { ModelState::Holding(permit) } else { ModelState::Idle };
            }
        }
        let idle_or_uncounted =
            if lease.is_idle() { ModelState::Idle } else { ModelState::Uncounted };
        assert_eq!(
            lease.get_permit().map_or(idle_or_uncounted, ModelState::Holding),
            states[index]
        );
    }
}

#[test]
fn a_permit_that_has_expired_since_it_was_read_is_not_subtracted() {
    let permits = Permits::default();
    permits.set_capacity(Capacity { regular_count: 1, total_count: 1 });
    assert!(permits.is_available(Permit::Regular, Some(Permit::Regular)));
}
