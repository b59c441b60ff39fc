//! Each type of column gives the same field from a snapshot and from the log, and can be written back.

use tao_client::{NewObject, Value};

use super::*;

const THINGS: u64 = 1_000_000_000_000;

fn cases() -> Vec<(&'static str, &'static str, Option<Value>)> {
    let text = |text: &str| Some(Value::from(text));
    let (int, bytes) = (|n: i64| Some(Value::Int(n)), |bytes: &[u8]| Some(Value::from(bytes)));
    vec![
        ("YEAR", "2026", int(2026)),
        ("YEAR", "0", int(0)),
        ("TINYINT UNSIGNED", "255", int(255)),
        ("SMALLINT", "-2", int(-2)),
        ("MEDIUMINT", "-8388608", int(-8_388_608)),
        ("MEDIUMINT UNSIGNED", "16777215", int(16_777_215)),
        ("INT UNSIGNED", "4294967295", int(4_294_967_295)),
        ("BIGINT", "-9223372036854775808", int(i64::MIN)),
        ("INT", "NULL", None),
        ("BOOLEAN", "TRUE", Some(true.into())),
        ("BIT(1)", "0", Some(false.into())),
        ("BIT(10)", "513", int(513)),
        ("FLOAT", "0.1", Some(0.1.into())),
        ("DOUBLE", "-1e300", Some((-1e300).into())),
        ("DECIMAL(30,10)", "-12345678901234567890.05", text("-12345678901234567890.0500000000")),
        ("DECIMAL(4,2)", "0.5", text("0.50")),
        ("DECIMAL(5) ZEROFILL", "0", text("0")),
        ("DECIMAL(20,2)", "1000000001", text("1000000001.00")),
        ("CHAR(80) CHARSET utf8mb4", "'Zoë 🦦 '", text("Zoë 🦦")),
        ("VARCHAR(9) CHARSET latin1", "'é€'", text("é€")),
        ("TEXT CHARSET utf16", "'名'", text("名")),
        ("VARCHAR(3)", "''", text("")),
        ("BINARY(4)", "X'FF00'", bytes(&[255, 0, 0, 0])),
        ("BLOB", "X'00FE'", bytes(&[0, 254])),
        ("ENUM('a','it''s, \\\\é')", "2", text("it's, \\é")),
        ("SET('a','b','c','d','e','f','g','h','i')", "'i,b'", text("b,i")),
        (
            "JSON",
            "JSON_OBJECT('bb', 1.50, 'c', JSON_ARRAY(1, 2e0, NULL, 'é'))",
            text(r#"{"bb":1.5,"c":[1,2.0,null,"é"]}"#),
        ),
        ("DATE", "'1969-12-31'", int(-86_400_000)),
        ("DATETIME(6)", "'1970-01-01 01:00:01.234567'", int(1234)),
        ("DATETIME", "'9999-12-31 23:59:59'", int(253_402_297_199_000)),
        ("TIMESTAMP(3) NULL", "'1970-01-01 05:00:01.5'", int(1500)),
        ("TIMESTAMP NULL", "0", None),
        ("DATETIME", "'0000-00-00'", None),
        ("TIME", "'-838:59:59'", text("-838:59:59")),
        ("TIME(3)", "'-00:00:01.25'", text("-00:00:01.250000")),
    ]
}

#[tokio::test]
async fn every_common_column_gives_one_field_by_every_way() {
    let columns = String::from_iter(
        cases().iter().enumerate().map(|(n, (sql_type, ..))| format!(", c{n} {sql_type}")),
    );
    let values = Vec::from_iter(cases().iter().map(|(_, value, _)| *value)).join(", ");
    let insert = |id| {
        format!(
            "INSERT INTO things VALUES ({id}, {values}, 18446744073709551615, '-00:00:01.25', \
             DEFAULT)"
        )
    };
    let table = format!(
        "SET sql_mode = '', time_zone = '+05:00'; CREATE TABLE things (id INT PRIMARY KEY \
         {columns}, `la rge` BIGINT UNSIGNED, odd TIME(2), twice INT AS (id * 2)); {}",
        insert(1)
    );
    let mut site = Site::start(&table).await;
    let notes = site
        .init(|text| {
            text.replace("\"UTC\"", "'Europe/Paris'")
                .replace("la_rge = \"int\"", "la_rge = 'string'")
        })
        .await;
    assert!(
        notes.contains("things.odd is left out") && notes.contains("things.twice is left out"),
        "{notes}"
    );

    let _sync = site.follow("").await;
    site.sql
        .run(&format!("{}; SET binlog_transaction_compression = ON; {}", insert(2), insert(3)))
        .await;
    site.catch_up().await;
    let fields =
        async |key| site.client.obj_get(THINGS + key).await.unwrap().unwrap().fields.clone();
    for key in 1..=3 {
        let mut found = fields(key).await;
        for (n, (sql_type, _, expected)) in cases().into_iter().enumerate() {
            assert_eq!(found.remove(&format!("c{n}")), expected, "row {key}, {sql_type}");
        }
        assert_eq!(found, [("la_rge".to_owned(), u64::MAX.to_string().into())].into());
    }

    let row = fields(1).await;
    let _back = cut_over::cut_over(&mut site).await;
    site.client.obj_add(NewObject::new("things").id(THINGS + 4).set_all(row)).await.unwrap();
    eventually("the row is in the source", async || {
        site.sql.number("SELECT COUNT(*) FROM things").await == 4
    })
    .await;
    site.verify().await;
}
