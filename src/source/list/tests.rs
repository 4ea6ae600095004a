use std::io::Write;

use super::*;

fn keys(bytes: impl AsRef<[u8]>, column: Option<&str>) -> Result<Vec<String>, String> {
    keys_by(&Reading { column: column.map(Into::into), ..Reading::default() }, bytes)
}

fn keys_by(reading: &Reading, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    reading
        .read(bytes.as_ref(), &mut |key| keys.push(key.into()))
        .map_err(|error| format!("{error:#}"))?;
    Ok(keys)
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_keys() {
    let utf16: Vec<u8> = "\u{feff}ann\r\njosé".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let lines = [
        "ann\njosé\n",
        "\u{feff}ann\r\n\r\n  josé\t",
        "ann\rjosé\r",
        "\"ann\"\n\"josé\"\n",
        "ann,,\njosé,,\n",
    ];
    let packed = [
        utf16,
        [gzipped("ann\n"), gzipped("josé")].concat(),
        zstd::encode_all("ann\njosé".as_bytes(), 1).unwrap(),
    ];
    for file in lines.map(Vec::from).into_iter().chain(packed) {
        assert_eq!(keys(&file, None).unwrap(), ["ann", "josé"], "{file:?}");
    }
    for file in [
        "id,user_name\n1,ann\n2,josé\n",
        "\u{feff}ID;USER_NAME;note\r\n1;ann;a,b,c\r\n;;\r\n\r\n2; josé ;\"x y;\"\"z\"\"\"",
        "Users, as of Monday\n\nUser Name\tid\nann\t1\njosé\n",
        "user_name\nid, user_name\n\"1, 2\", \"ann\"\n3,\n4,josé,,\n",
        "id,\"Full\nname\",\"User\nName\"\n1,Ann A,ann\n2,José B,josé\n",
        "sep=;\nuser_name\nann\njosé\n",
        "{\"user_name\": \"ann\"}\r\n{\"user_name\": null}\n\n{\"id\": [2], \"User_Name\": \"jos\\u00e9\"}",
    ] {
        assert_eq!(keys(file, Some("user_name")).unwrap(), ["ann", "josé"], "{file:?}");
    }
    assert_eq!(
        keys("ann\nbob,admin\ncy", None).unwrap(),
        ["ann", "bob", "admin", "bob,admin", "cy"]
    );
    assert_eq!(keys("1|ann\n2|josé", Some("2")).unwrap(), ["ann", "josé"]);
}

#[test]
fn what_cannot_be_read_fails_with_its_line_and_cause() {
    let (cut, long) = (gzipped("ann\nbob\n"), "x".repeat(2 << 20));
    for (file, column, expected) in [
        (&b"ann\r\n\r\njos\xe9\n"[..], None, "line 3: this is not UTF-8"),
        (b"a\0n\0n\0", None, "line 1: a key contains"),
        (b"id,name\n1,ann\n", None, "line 1: the row has several cells"),
        (b"id,name\n1,ann\n", Some("login"), "no column is headed \"login\""),
        (b"name,Name\n1,ann\n", Some("name"), "two columns"),
        (b"1,ann\n", Some("3"), "no row reaches the column"),
        (b"id,name\n1,jos\xe9\n", Some("name"), "line 2: this is not UTF-8"),
        (b"{\"name\": \"ann\", \"age\": NaN}", Some("name"), "line 1: JSON has no NaN"),
        (b"\xfd7zXZ\0\0", None, "xz"),
        (b"BZh11AY&SY", None, "bzip2"),
        (b"PAR1\x15\x04", Some("name"), "Parquet"),
        (b"{\"name\": \"ann\"}\n{\"nam", Some("name"), "line 2: this is not a JSON object"),
        (b"{\"name\": \"ann\"}\n{}", Some("name"), "line 2: there is no field"),
        (b"[\"ann\", \"bob\"]", None, "one JSON document"),
        (b"<!DOCTYPE html>\n<p>Sign in", None, "web page"),
        (&cut[..cut.len() - 3], None, "end of file"),
        (long.as_bytes(), None, "longer than 1 MiB"),
    ] {
        let error = keys(file, column).unwrap_err();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_table_gives_back_its_keys_whatever_its_other_cells_hold() {
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..60 {
        let (delimiter, end) =
            (*random.choice(&[",", ";", "\t"]).unwrap(), *random.choice(&["\n", "\r\n"]).unwrap());
        let expected: Vec<String> =
            (0..if round == 0 { 20_000 } else { 20 }).map(|number| format!("ké{number}")).collect();
        let mut file = format!("note{delimiter}name{delimiter}more{end}");
        for key in &expected {
            let [note, more]: [String; 2] = [(); 2].map(|()| {
                let pieces = ["a", " ", ",", ";", "\t", "\n", "\"\""];
                (0..random.usize(..9)).map(|_| random.choice(pieces).unwrap()).collect()
            });
            let quote = if random.bool() { "\"" } else { "" };
            file += &format!("\"{note}\"{delimiter}{quote}{key}{quote}{delimiter}\"{more}\"{end}");
        }
        let mut held = keys(&file, Some("name")).unwrap();
        held.retain(|key| key.starts_with('k') && !key.contains([',', ';', '\t', '"']));
        assert_eq!(held, expected, "round {round}");
        assert_eq!(keys(expected.join(end), None).unwrap(), expected);
    }
}

#[test]
fn utf16_that_ends_within_a_letter_reads_the_same_through_any_buffer() {
    let mut bytes = Vec::new();
    let mut text = super::as_text(&b"\xff\xfea\0b"[..]);
    let mut byte = [0];
    while std::io::Read::read(&mut text, &mut byte).unwrap() > 0 {
        bytes.extend(byte);
    }
    assert_eq!(bytes, "a\u{fffd}".as_bytes());
}

#[test]
fn dumps_and_ambiguous_lines_lose_no_key() {
    let aligned = " id | name\n----+------\n  1 | ann\n  2 | bob\n(2 rows)\n";
    let bordered = "+----+------+\n| id | name |\n+----+------+\n|  1 | ann  |\n|  2 | bob  |\n+----+------+\n";
    for (file, column, expected) in [
        ("ann\t\"hi\nbob\tx\ncyd\t12\"\n", Some("1"), &["ann", "bob", "cyd"][..]),
        ("\"a\tb\"\tann\n1\t2\tbob\n1\t2\tc\\\\d\n", Some("3"), &["ann", "bob", "c\\d"]),
        ("ann\tDoe, A\nbob\tRoe, B\n", Some("1"), &["ann", "bob"]),
        ("\tann\n\tbob\n", Some("2"), &["ann", "bob"]),
        ("note,name\nhi, there,ann\nx,Doe,A\n", Some("name"), &["ann", "Doe,A"]),
        ("name,note\nann,\"hi\nbob,x\ncy,\"ho\n", Some("name"), &["ann", "bob", "cy"]),
        (",name\n0,ann\n1,Name\n2,bob\n", Some("name"), &["ann", "Name", "bob"]),
        ("Sorted by,name\nname,email\nann,a\n", Some("name"), &["ann"]),
        ("99999\n1e+05\n", None, &["100000"]),
        (aligned, Some("name"), &["ann", "bob"]),
        (aligned, Some("2"), &["ann", "bob"]),
        (bordered, Some("name"), &["ann", "bob"]),
        (bordered, Some("2"), &["ann", "bob"]),
        (
            "+------+\n| name |\n+------+\n| ann  |\n| bob  |\n| cy   |\n+------+\n",
            None,
            &["ann", "bob"],
        ),
        (
            "5BAA61E4:12\na%402x.png\n1001.0\n007",
            None,
            &["5BAA61E4", "a@2x.png", "a%402x.png", "1001", "7"],
        ),
    ] {
        let held = keys(file, column).unwrap();
        assert!(expected.iter().all(|key| held.iter().any(|own| own == key)), "{file:?}: {held:?}");
    }
}

#[test]
fn stated_settings_leave_one_reading() {
    let by_position = Reading { column: Some("1".into()), ..Reading::default() };
    let extracting =
        |pattern: &str| Reading { extract: pattern.parse().ok(), ..Reading::default() };
    for (reading, file, expected) in [
        (Reading { format: Some(Format::Tsv), ..by_position.clone() }, "ann\tDoe, A", &["ann"][..]),
        (Reading { format: Some(Format::Csv), ..by_position.clone() }, "ann,a\tb", &["ann"]),
        (Reading { format: Some(Format::Csv), ..by_position.clone() }, "id|ann", &["id", "id|ann"]),
        (Reading { format: Some(Format::Tsv), ..by_position }, "Doe, A", &["Doe", "Doe, A"]),
        (extracting(r"^(\w+):"), "Title, here\n5BAA61E4:12", &["5BAA61E4"]),
        (
            Reading { decode: Some(Decode::Url), ..extracting("[^/]+$") },
            "x/a%40b+c",
            &["a@b+c", "a@b c"],
        ),
    ] {
        assert_eq!(keys_by(&reading, file).unwrap(), expected, "{file:?}");
    }
    assert!(keys_by(&extracting("^x"), "ann").unwrap_err().contains("`extract` matches none"));
}
