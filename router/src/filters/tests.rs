use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::layer::Layer;
use super::*;
use crate::host::{Frozen, NoBodies, Peer, SnapshotRecords, SnapshotWriter, Store, Structures};
use crate::{Body, Time};

impl SnapshotWriter for SnapshotRecords {
    fn add(&mut self, structure: &'static str, change: &[u8], body: Option<Body>) {
        SnapshotRecords::add(self, structure, change, body);
    }
}

fn empty() -> Store {
    Store::new(Structures::default().with(Filters::new(10)), 0)
}

fn with_filter(capacity: u64, error: f64) -> Store {
    let pair = |(name, value): (&'static str, String)| (name.as_bytes().into(), value.into_bytes().into());
    let mut options =
        [("capacity", capacity.to_string()), ("error", error.to_string())].map(pair).into_iter().collect();
    let mut store = empty();
    create(&mut store.context(&mut NoBodies, &mut Peer::default()), &Name::initial(), &mut options).unwrap();
    store
}

fn run(store: &mut Store, rule: fn(&mut Context<'_>, &Name<'_>, &[u8]) -> Result<bool>, item: u64) -> bool {
    rule(&mut store.context(&mut NoBodies, &mut Peer::default()), &Name::initial(), &item.to_le_bytes())
        .unwrap()
}

fn layers(store: &Store) -> &[Layer] {
    &store.get::<Filters>().unwrap().get(&Name::initial()).unwrap().layers
}

fn snapshot(state: &Frozen) -> Vec<u8> {
    let mut records = SnapshotRecords::default();
    state.save(&mut records);
    records.records().into()
}

/// The values come from the reference xxHash library and a separate model of `Shape::locate`.
#[test]
fn the_hash_and_the_counters_that_it_picks_are_pinned() {
    let vectors: [(&[u8], Hash, u32, [usize; 11]); 4] = [
        (
            b"",
            [0x6001_c324_468d_497f, 0x99aa_06d3_0147_98d8],
            1410,
            [1435, 311, 5997, 1751, 4147, 2133, 6912, 1544, 751, 2232, 884],
        ),
        (
            b"hello",
            [0xc779_cfaa_5e52_3818, 0xb5e9_c1ad_071b_3e7f],
            1669,
            [2351, 5250, 1121, 3460, 4676, 6845, 7373, 5929, 1880, 7374, 2456],
        ),
        (
            "sensor-17/température".as_bytes(),
            [0x9c3e_4632_672a_b2ee, 0xd300_2e10_6f98_0990],
            1936,
            [647, 4305, 3009, 1033, 7791, 5526, 2914, 3150, 686, 3469, 5472],
        ),
        (
            &[b'x'; 1000],
            [0xc0a4_877b_962c_ba82, 0x50a1_af5a_5f2d_cf01],
            740,
            [6557, 7885, 2695, 7785, 2888, 1649, 6527, 4580, 8079, 4323, 7847],
        ),
    ];
    for (item, expected_hash, expected_chunk, expected_counters) in vectors {
        assert_eq!(hash(item), expected_hash);
        let mut layer = Layer::new(shape(DEFAULT_CAPACITY, DEFAULT_ERROR, 0));
        layer.add(hash(item));
        let mut expected = [0; CHUNK_BYTES];
        expected_counters.iter().for_each(|counter| expected[counter / 2] += 1 << (counter % 2 * 4));
        assert!(layer.chunks().eq([(expected_chunk, &expected)]));
    }
}

#[test]
fn an_add_is_logged_as_these_few_bytes() {
    let mut store = with_filter(1000, 0.01);
    let before = store.ledger.batch.records().len();
    add(&mut store.context(&mut NoBodies, &mut Peer::default()), &Name::initial(), b"").unwrap();
    let expected =
        b"\x02\x07default\x02\xff\x92\xb5\xb4\xc4\xe4\xf0\x80\x60\xd8\xb1\x9e\x8a\xb0\xda\x81\xd5\x99\x01";
    assert_eq!(&store.ledger.batch.records()[before..], expected);
}

#[test]
fn the_error_rate_holds_at_capacity_and_thirty_times_past_it() {
    for (capacity, error, trials) in [(1, 0.01, 10_000), (3000, 0.1, 10_000), (3000, 0.001, 100_000)] {
        let mut store = with_filter(capacity, error);
        for added in [0..capacity, capacity..30 * capacity] {
            added.clone().for_each(|item| _ = run(&mut store, add, item));
            assert!(added.start > 0 || layers(&store).len() == 1, "it grew within its capacity");
            let wrong = (0..trials).filter(|trial| run(&mut store, check, u64::MAX - trial)).count();
            let rate = wrong as f64 / trials as f64;
            println!("capacity {capacity}, error {error}, {} items: {rate}", added.end);
            assert!(rate < error);
        }
    }
}

#[test]
fn repeats_and_deleted_items_do_not_make_a_filter_grow() {
    let mut store = with_filter(100, 0.001);
    for item in 1..5000 {
        assert!(run(&mut store, add, item) && run(&mut store, delete, item) && !run(&mut store, check, item));
        run(&mut store, add, 0);
    }
    assert_eq!(layers(&store).len(), 1);
}

#[test]
fn a_filter_comes_back_from_json() {
    let mut store = with_filter(10, 1e-9);
    (0..500).for_each(|item| _ = run(&mut store, add, item));
    let (mut changes, mut copy) = (Vec::new(), empty());
    store.structures.for_each_record(|record| {
        let mut json = Vec::new();
        assert!(store.structures.change_to_json(record, &mut json));
        changes.push(String::from_utf8(json).unwrap());
    });
    // A snapshot holds none of these.
    let others = [Edit::Added([u64::MAX, 1 << 63]), Edit::Deleted([u64::MAX, 1 << 63]), Edit::Dropped];
    let filters = [Name::initial(), Name::initial(), Name::new("\"é\\").unwrap()];
    changes.extend(
        filters
            .into_iter()
            .zip(others)
            .map(|(filter, edit)| serde_json::to_string(&Change { filter, edit }).unwrap()),
    );
    for json in changes {
        let change = copy.structures.change_from_json("filters", &json).unwrap();
        copy.commit_encoded(&mut NoBodies, "filters", &change, None).unwrap();
    }
    assert!(layers(&store).len() > 1 && snapshot(&copy.structures) == snapshot(&store.structures));
}

#[test]
fn no_step_visits_every_chunk_of_a_large_filter() {
    let mut store = with_filter(MAX_CAPACITY, MIN_ERROR);
    (0..2000).for_each(|item| _ = run(&mut store, add, item));
    let frozen = store.structures.clone();
    run(&mut store, add, 2000);
    let shelves = || layers(&store)[0].shelves.iter().flatten();
    assert!(shelves().count() > 1000);
    assert_eq!(shelves().filter(|shelf| triomphe::Arc::count(shelf) == 1).count(), 1, "copied shelves");
    drop(frozen);

    remove(&mut store.context(&mut NoBodies, &mut Peer::default()), &Name::initial()).unwrap();
    let mut turns = 0;
    while store.structures.next_due() != Time::NEVER {
        store.tick(&mut NoBodies);
        turns += 1;
    }
    assert!(turns > 500, "it was freed in {turns} turns");
    assert_eq!(store.structures.footprint().memory_bytes, 0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    /// A high error rate makes items share counters and match in the wrong layers, which is where the danger is.
    #[test]
    fn nothing_is_lost_to_growth_deletes_snapshots_or_crashes(
        error in prop::sample::select(vec![0.9, 0.3, 0.01, 1e-9]),
        events in prop::collection::vec((0..12, 0..12_000_u64, 1..600_u64), 20..60),
    ) {
        let mut store = with_filter(1, error);
        let (mut counts, mut frozen, mut log) = (BTreeMap::<u64, u32>::new(), empty().structures, Vec::new());
        for (event, first, length) in events {
            let mut count_add = |store: &mut Store, item| {
                run(store, add, item);
                *counts.entry(item).or_default() += 1;
            };
            match event {
                0..=5 => (first..first + length).for_each(|item| count_add(&mut store, item)),
                // Enough to saturate its counters.
                6 => (0..length % 40).for_each(|_| count_add(&mut store, first)),
                7..=9 => for (&item, count) in counts.range_mut(first..first + 4 * length) {
                    while *count > u32::from(event == 7) {
                        prop_assert!(run(&mut store, delete, item));
                        *count -= 1;
                    }
                },
                10 => {
                    store.ledger.batch.restart(0, Vec::new());
                    (frozen, log) = (store.structures.clone(), Vec::new());
                }
                // The snapshot is written only now, long after the live state has moved on.
                _ => {
                    log.extend(store.ledger.batch.restart(0, Vec::new()));
                    let lost = std::mem::replace(&mut store, empty()).structures;
                    store.structures.replay(&snapshot(&frozen), 0).unwrap();
                    store.structures.replay(&log, 0).unwrap();
                    prop_assert!(snapshot(&store.structures) == snapshot(&lost));
                    prop_assert_eq!(store.structures.footprint(), lost.footprint());
                }
            }
        }
        for (item, count) in counts {
            prop_assert!(count == 0 || run(&mut store, check, item), "{item} was lost");
        }
    }
}
