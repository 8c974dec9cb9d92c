//! Seeded damage to each format gives an error or the right data, and never a panic.

use warpmill_formulas::random::Sequence;
use zip::CompressionMethod::{Deflated, Stored};

use super::files::{floats, gzip, idx, utf16, zip};
use super::*;
use crate::outputs::Outputs;
use crate::scaling::Scaling;
use crate::{Recipe, ScalingChoice};

const TRIALS: u64 = 400;
const TABLE: &str = "\
Pets
a,b,colour,label
1.5,10,red,cat
2.5,20,\"dark, blue\",dog
3.5,30,red,cat
4.5,40,red,dog
5.5,50,red,cat
";

/// `bytes` with one fault, and where that is.
fn damaged(bytes: &[u8], trial: u64) -> (Vec<u8>, usize) {
    const TELLING: &[u8] = b"\0\xff\",;\n\r.-9(e ";
    let random = Sequence::new(trial);
    let below = |index, bound: usize| random.bits(index) as usize % bound;
    let (mut bytes, at) = (bytes.to_vec(), below(0, bytes.len()));
    match trial % 5 {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << below(1, 8),
        2 => bytes[at] = TELLING[below(1, TELLING.len())],
        3 => bytes.insert(at, TELLING[below(1, TELLING.len())]),
        _ => drop(bytes.remove(at)),
    }
    (bytes, at)
}

/// Reads each damaged copy of `bytes`, takes what loads to a network's inputs, and gives `check`
/// the clean frame, the damaged one and the fault's place.
fn try_damage(
    bytes: &[u8],
    read: impl Fn(&[u8]) -> Result<Frame>,
    check: impl Fn(&Frame, &Frame, usize),
) {
    let clean = read(bytes).unwrap();
    let mut refused = 0;
    for trial in 0..TRIALS {
        let (bytes, at) = damaged(bytes, trial);
        match read(&bytes) {
            Ok(frame) => {
                check(&clean, &frame, at);
                encode_all(frame);
            }
            Err(error) => {
                let lines = error.to_string().lines().count();
                assert_eq!(lines, error.problems().len(), "trial {trial}: {error}");
                refused += 1;
            }
        }
    }
    assert!(refused > TRIALS / 5, "only {refused} were refused");
}

fn encode_all(mut frame: Frame) {
    let labels = frame.labels.as_ref().unwrap();
    let Ok(outputs) =
        Outputs::choose(labels, &frame.places, None, &TrainingOptions::default(), &mut Vec::new())
    else {
        return;
    };
    let scaling = Scaling::learn(&frame, ScalingChoice::Auto);
    let recipe =
        Recipe { scaling, schema: frame.schema.clone(), ..Recipe::plain(frame.width, outputs) };
    let rows = frame.rows;
    if let (Features::Floats(values), _) = recipe.examples(&mut frame, Default::default()).unwrap()
    {
        assert_eq!(values.len(), rows * recipe.inputs());
    }
}

fn differences(clean: &Frame, frame: &Frame) -> usize {
    assert_eq!((frame.rows, frame.width), (clean.rows, clean.width));
    let labels = spelt_labels(clean).into_iter().zip(spelt_labels(frame)).filter(|(a, b)| a != b);
    numbers(clean).into_iter().zip(numbers(frame)).filter(|(a, b)| a != b).count() + labels.count()
}

fn matrix() -> Vec<u8> {
    floats("4, 3", &[0.5, 1.5, 0.0, 2.5, 3.5, 1.0, 4.5, 5.5, 0.0, 6.5, 7.5, 1.0])
}

#[test]
fn a_file_with_a_checksum_is_refused_or_right() {
    let members = [("x.npy", matrix()), ("y.npy", floats("4", &[0.0, 1.0, 1.0, 0.0]))];
    let files =
        [gzip(&matrix()), gzip(TABLE.as_bytes()), zip(&members, Stored), zip(&members, Deflated)];
    for file in files {
        let is_right = |clean: &Frame, frame: &Frame, at| {
            assert_eq!(differences(clean, frame), 0, "byte {at}")
        };
        try_damage(&file, |bytes| read(bytes, ""), is_right);
    }
}

#[test]
fn a_bare_array_is_refused_or_wrong_only_where_it_was_hit() {
    let images = idx(0x08, &[4, 2, 2], &[9; 16]);
    let labels = idx(0x08, &[4], &[0, 1, 0, 1]);
    let is_local = |header: usize| {
        move |clean: &Frame, frame: &Frame, at: usize| {
            assert!(differences(clean, frame) <= usize::from(at >= header), "byte {at}");
        }
    };
    // One bit makes the element type signed, which changes none of these values.
    try_damage(&images, |bytes| read_pair(bytes, &labels), is_local(16));
    try_damage(&labels, |bytes| read_pair(&images, bytes), is_local(8));
    let header = matrix().len() - 48;
    let byte_order = matrix().iter().position(|&byte| byte == b'<').unwrap();
    try_damage(
        &matrix(),
        |bytes| read(bytes, ""),
        |clean, frame, at| {
            if at != byte_order {
                is_local(header)(clean, frame, at);
            }
        },
    );
}

#[test]
fn a_table_is_refused_or_right_up_to_the_damaged_line() {
    let data_start = TABLE.find("1.5").unwrap();
    for (file, unit) in [(TABLE.as_bytes().to_vec(), 1), (utf16(TABLE, u16::to_le_bytes), 2)] {
        try_damage(
            &file,
            |bytes| read(bytes, ""),
            |clean, frame, at| {
                let Some(before) = TABLE.get(data_start..at / unit) else { return };
                let whole_rows = before.matches('\n').count();
                // With two rows or fewer to go by, one word makes a column text.
                if whole_rows > 2 {
                    let cells = whole_rows * clean.width;
                    assert_eq!(numbers(frame)[..cells], numbers(clean)[..cells], "byte {at}");
                    assert_eq!(
                        spelt_labels(frame)[..whole_rows],
                        spelt_labels(clean)[..whole_rows]
                    );
                }
            },
        );
    }
}

#[test]
fn a_damaged_recipe_is_refused_or_usable() {
    let recipe = load_all(TABLE, "").unwrap().recipe;
    let json = serde_json::to_vec(&recipe).unwrap();
    let files = input(TABLE).unwrap().main;
    let mut used = 0;
    for trial in 0..5 * TRIALS {
        let Ok(recipe) = Recipe::from_json(&String::from_utf8_lossy(&damaged(&json, trial).0))
        else {
            continue;
        };
        let frame =
            Reading::new(&ReadOptions::default(), Purpose::Prediction(&recipe)).read(&files, None);
        if let Ok(Features::Floats(values)) =
            frame.and_then(|mut frame| recipe.features(&mut frame, Default::default()))
        {
            assert_eq!(values.len(), 5 * recipe.inputs());
            used += 1;
        }
    }
    assert!(used > 0);
}
