use super::files::{bytes_of, floats, gzip, idx, npy, npy_with, npz};
use super::*;
use crate::scaling::Scaling;

fn two_labels() -> Vec<u8> {
    idx(0x08, &[2], &[0, 1])
}

#[test]
fn idx_has_six_element_types() {
    let cases = [
        (0x08, vec![1, 200], [1.0, 200.0]),
        (0x09, vec![1, 200], [1.0, -56.0]),
        (0x0b, bytes_of(&[258, -2], i16::to_be_bytes), [258.0, -2.0]),
        (0x0c, bytes_of(&[70_000, -2], i32::to_be_bytes), [70_000.0, -2.0]),
        (0x0d, bytes_of(&[0.5, -2.25], f32::to_be_bytes), [0.5, -2.25]),
        (0x0e, bytes_of(&[0.5, -2.25], f64::to_be_bytes), [0.5, -2.25]),
    ];
    for (code, data, wanted) in cases {
        let frame = read_pair(&idx(code, &[2, 1, 1], &data), &two_labels()).unwrap();
        assert_eq!(numbers(&frame), wanted, "type {code:#x}");
    }
}

#[test]
fn npy_has_the_usual_dtypes_in_either_byte_order() {
    let cases = [
        ("b1", vec![1, 0], [1.0, 0.0]),
        ("u2", bytes_of(&[258, 65_535], u16::to_le_bytes), [258.0, 65_535.0]),
        ("u4", bytes_of(&[258, 1 << 31], u32::to_le_bytes), [258.0, 2f64.powi(31)]),
        ("u8", bytes_of(&[258, 1 << 63], u64::to_le_bytes), [258.0, 2f64.powi(63)]),
        ("i8", bytes_of(&[258, -3], i64::to_le_bytes), [258.0, -3.0]),
        ("f2", bytes_of(&[0xc0a0, 0x0001], u16::to_le_bytes), [-2.3125, 2f64.powi(-24)]),
        ("f4", bytes_of(&[0.5, -2.25], f32::to_le_bytes), [0.5, -2.25]),
        ("f8", bytes_of(&[0.5, -2.25], f64::to_le_bytes), [0.5, -2.25]),
    ];
    for (dtype, little, wanted) in cases {
        let big =
            little.chunks(little.len() / 2).flat_map(|one| one.iter().rev()).copied().collect();
        for (order, data) in [('<', little), ('>', big)] {
            let frame = read_pair(&npy(&format!("{order}{dtype}"), "2", &data), &two_labels());
            assert_eq!(numbers(&frame.unwrap()), wanted, "{order}{dtype}");
        }
    }
}

#[test]
fn fortran_order_gives_the_rows_of_c_order() {
    let mut stored = Vec::new();
    for k in 0..4 {
        for j in 0..3 {
            stored.extend([0, 1].map(|i| i * 12 + j * 4 + k));
        }
    }
    let file = npy_with("'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 4)", &stored);
    let frame = read_pair(&file, &two_labels()).unwrap();
    assert_eq!(numbers(&frame), (0..24).map(f64::from).collect::<Vec<_>>());
}

#[test]
fn a_lone_matrix_has_its_label_in_a_column() {
    let matrix = floats("2, 3", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let (last, first) = (read(&matrix, "").unwrap(), read(&matrix, "label=0").unwrap());
    assert_eq!(
        (numbers(&last), spelt_labels(&last).join(" ")),
        (vec![1., 2., 4., 5.], "3 6".into())
    );
    assert_eq!(
        (numbers(&first), spelt_labels(&first).join(" ")),
        (vec![2., 3., 5., 6.], "1 4".into())
    );
    assert_refused(read(npy("|u1", "1, 2, 2", &[0; 4]), ""), "name them with `labels`");
}

#[test]
fn labels_may_be_text() {
    let labels = npy("<U3", "2", &bytes_of(&['ä' as u32, 0, 0, 100, 111, 103], u32::to_le_bytes));
    assert_eq!(spelt_labels(&read_pair(&floats("2", &[0.0; 2]), &labels).unwrap()), ["ä", "dog"]);
}

#[test]
fn scaling_follows_the_values_and_not_their_type() {
    let load = |x| load_all(npz(x, npy("|u1", "2", &[0, 1])), "").unwrap();
    assert_eq!(load(npy("|u1", "2", &[0, 9])).recipe.scaling, Scaling::Bytes);
    assert_eq!(load(floats("2", &[0.0, 255.0])).recipe.scaling, Scaling::Bytes);
    assert_eq!(load(floats("2", &[-3.5, 0.5])).recipe.scaling, Scaling::None);
    assert_eq!(load(floats("2", &[1e4, 3e4])).recipe.origins(), [2e4]);
}

#[test]
fn a_nan_is_reported_filled_or_dropped() {
    let file = npz(floats("3", &[1.0, f32::NAN, 3.0]), npy("|u1", "3", &[0, 1, 1]));
    assert_refused(read(&file, ""), "row 1, column 0 (counting from 0): the value is missing");
    assert_eq!(numbers(&read(&file, "missing=drop").unwrap()), [1.0, 3.0]);
    let filled = load_all(&file, "missing=fill").unwrap();
    assert_eq!((filled.training.rows(), filled.recipe.origins()), (3, vec![2.0]));
}

#[test]
fn what_is_wrong_with_a_file_is_named() {
    let good = idx(0x08, &[2, 2], &[1, 2, 3, 4]);
    let packed_five_times = (0..5).fold(good.clone(), |bytes, _| gzip(&bytes));
    let cases = [
        (vec![], "empty"),
        (gzip(&[]), "empty"),
        (b"\n<!DOCTYPE html><title>403</title>".to_vec(), "HTML"),
        (b"\x80\x04\x95".to_vec(), "pickle"),
        (npy("|O", "2", b"\x80\x04"), "pickled"),
        (npy("<c8", "2", &[0; 16]), "dtype"),
        (
            npy_with("'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (2,)", &[0; 8]),
            "named fields",
        ),
        (good[..good.len() - 1].to_vec(), "truncated"),
        (gzip(&good[..good.len() - 1]), "truncated"),
        ([&good[..], &[0]].concat(), "holds more"),
        (idx(0x0a, &[2], &[0; 2]), "no IDX element type"),
        (idx(0x08, &[0, 2], &[]), "no rows"),
        (idx(0x08, &[3], &[0; 3]), "2 labels, but x has 3 rows"),
        (packed_five_times, "more than 4 times"),
    ];
    for (file, words) in cases {
        assert_refused(read_pair(&file, &two_labels()), words);
    }
    assert_refused(read_pair(&two_labels(), &idx(0x08, &[2, 2, 2], &[0; 8])), "swapped");
}

#[test]
fn a_header_that_claims_too_much_is_refused_by_its_size_alone() {
    let huge = idx(0x0e, &[u32::MAX; 4], &[]);
    let cases = [
        (gzip(&huge), "holds at most"),
        (huge, "but it holds 0"),
        (npy("<f8", "2, 1000000000", &[]), "but it holds 0"),
        (npy("<f8", "4294967296, 4294967296", &[]), "more than any file holds"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "header is damaged"),
        (idx(0x08, &[1, 1_000_001], &vec![0; 1_000_001]), "past the limit of 1000000"),
        (gzip(&gzip(&gzip(&gzip(&idx(0x08, &[1 << 30, 784], &[]))))), "past the limit of 64"),
    ];
    for (file, words) in cases {
        assert_refused(read_pair(&file, &two_labels()), words);
    }
}

#[cfg(unix)]
#[test]
fn a_file_past_the_limit_is_not_opened() {
    let folder = files::folder(&[("sparse", vec![])]);
    let path = folder.path().join("sparse");
    std::fs::File::create(&path).unwrap().set_len(crate::limits::FILE_BYTES + 1).unwrap();
    assert_refused(Source::file(&path), "past the limit of 64");
}

#[test]
fn wide_elements_are_centred_before_they_are_rounded() {
    let labels = || npy("|u1", "2", &[0, 1]);
    let times = [1.9e9 + 0.25, 1.9e9 + 0.75];
    let fortran = "'descr': '<f8', 'fortran_order': True, 'shape': (2, 2)";
    let files = [
        npz(npy("<f8", "2", &bytes_of(&times, f64::to_le_bytes)), labels()),
        npz(npy("<i8", "2", &bytes_of(&[1 << 45, (1 << 45) + 2], i64::to_le_bytes)), labels()),
        npz(npy(">i4", "2", &bytes_of(&[1 << 30, (1 << 30) + 2], i32::to_be_bytes)), labels()),
        npy_with(fortran, &bytes_of(&[times[0], times[1], 0.0, 1.0], f64::to_le_bytes)),
    ];
    for file in files {
        assert_eq!(encode(&load_all(&file, "").unwrap(), &file, "").unwrap().0, [-1.0, 1.0]);
    }
}

#[test]
fn a_column_that_is_not_narrow_is_only_rounded() {
    let values = [0.3, 0.3, f64::NAN, 0.0, 0.7];
    let file = npz(npy("<f8", "5", &bytes_of(&values, f64::to_le_bytes)), npy("|u1", "5", &[0; 5]));
    let frame = read(file, "missing=drop").unwrap();
    assert_eq!(numbers(&frame), [0.3f32, 0.3, 0.0, 0.7].map(f64::from));
}

#[test]
fn one_column_of_a_wider_array_is_the_label() {
    let wide = idx(0x0c, &[2, 3], &bytes_of(&[7, 400, 9000, 2, 401, 9001], i32::to_be_bytes));
    let file = npz(floats("2", &[0.0, 1.0]), wide);
    assert_eq!(spelt_labels(&read(&file, "label=0").unwrap()), ["7", "2"]);
    assert_eq!(spelt_labels(&read(&file, "label=-1").unwrap()), ["9000", "9001"]);
    assert_refused(read(&file, "label=3"), "one of its 3 columns");
    assert_says(&load_all(&file, "").unwrap().notes, "3 columns of labels is regressed; `label`");
}
