//! Sorts the drivers' errors by what a caller should do about them.
//!
//! MySQL's errors are classed by number where their SQLSTATE says too little, and else by SQLSTATE.
//! A test compares the numbers with the server's own list.

use sqlx::mysql::MySqlDatabaseError;

use crate::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The transaction lost a race, and may succeed if it is run again at once.
    Conflict,
    Locked,
    ReadOnly,
    NoConnectionLeft,
    /// The server cannot do any such work now.
    Unavailable,
    Duplicate,
    /// A foreign key, check or trigger rejects a row.
    Constraint,
    Fault,
}

pub const BAD_NULL: u16 = 1048;
pub const UNKNOWN_DATABASE: u16 = 1049;
pub const QUERY_TIMEOUTS: [u16; 2] = [3024, 1969];
pub const DUPLICATE_INDEX: u16 = 1061;

/// Error numbers by class, each with its MySQL name. Numbers without a name are MariaDB's.
#[rustfmt::skip]
pub const MYSQL: &[(Class, &[(u16, &str)])] = &[
    (Class::Conflict, &[
        (1020, "ER_CHECKREAD"), (1213, "ER_LOCK_DEADLOCK"),
        (1412, "ER_TABLE_DEF_CHANGED"), (1614, "ER_XA_RBDEADLOCK"),
        (3058, "ER_USER_LOCK_DEADLOCK"), (3101, "ER_TRANSACTION_ROLLBACK_DURING_COMMIT"),
    ]),
    (Class::Locked, &[(1205, "ER_LOCK_WAIT_TIMEOUT"), (3572, "ER_LOCK_NOWAIT")]),
    (Class::ReadOnly, &[
        (1036, "ER_OPEN_AS_READONLY"), (1207, "ER_READ_ONLY_TRANSACTION"),
        (1290, "ER_OPTION_PREVENTS_STATEMENT"), (1792, "ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION"),
        (1836, "ER_READ_ONLY_MODE"), (1874, "ER_INNODB_READ_ONLY"), (3989, "ER_SCHEMA_READ_ONLY"),
    ]),
    (Class::NoConnectionLeft, &[
        (1040, "ER_CON_COUNT_ERROR"), (1135, "ER_CANT_CREATE_THREAD"),
        (1203, "ER_TOO_MANY_USER_CONNECTIONS"), (1226, "ER_USER_LIMIT_REACHED"),
    ]),
    // The disk is full or failing. Numbers 3 and 5 come from the file and memory layer.
    (Class::Unavailable, &[
        (3, ""), (1021, ""), (1026, "ER_ERROR_ON_WRITE"), (1030, "ER_GET_ERRNO"),
        (1114, "ER_RECORD_FILE_FULL"), (1180, "ER_ERROR_DURING_COMMIT"),
        (1598, "ER_BINLOG_LOGGING_IMPOSSIBLE"), (1878, "ER_TEMP_FILE_WRITE_FAILURE"),
        (3675, "ER_DISK_FULL_NOWAIT"),
    ]),
    // Memory or another resource has run out.
    (Class::Unavailable, &[
        (5, ""), (1037, "ER_OUTOFMEMORY"), (1041, "ER_OUT_OF_RESOURCES"),
        (1206, "ER_LOCK_TABLE_FULL"), (1637, "ER_TOO_MANY_CONCURRENT_TRXS"),
        (3015, "ER_ENGINE_OUT_OF_MEMORY"), (3985, "ER_MDL_OUT_OF_RESOURCES"),
        (4081, "ER_DA_GLOBAL_CONN_LIMIT"), (4082, "ER_DA_CONN_LIMIT"),
    ]),
    // The session was ended, or the server is not serving.
    (Class::Unavailable, &[
        (1129, "ER_HOST_IS_BLOCKED"), (1317, "ER_QUERY_INTERRUPTED"), (1927, ""), (1969, ""),
        (3024, "ER_QUERY_TIMEOUT"), (3032, "ER_SERVER_OFFLINE_MODE"),
        (3168, "ER_SERVER_ISNT_AVAILABLE"), (3169, "ER_SESSION_WAS_KILLED"),
        (4031, "ER_CLIENT_INTERACTION_TIMEOUT"),
    ]),
    // A member of a replication group has lost touch with the others.
    (Class::Unavailable, &[
        (3100, "ER_RUN_HOOK_ERROR"), (3781, "ER_GR_HOLD_WAIT_TIMEOUT"), (3782, "ER_GR_HOLD_KILLED"),
        (3796, "ER_GRP_TRX_CONSISTENCY_NOT_ALLOWED"), (3797, "ER_GRP_TRX_CONSISTENCY_BEFORE"),
        (3798, "ER_GRP_TRX_CONSISTENCY_AFTER_ON_TRX_BEGIN"),
        (3799, "ER_GRP_TRX_CONSISTENCY_BEGIN_NOT_ALLOWED"),
    ]),
    (Class::Duplicate, &[
        (1022, "ER_DUP_KEY"), (1062, "ER_DUP_ENTRY"), (1169, "ER_DUP_UNIQUE"),
        (1586, "ER_DUP_ENTRY_WITH_KEY_NAME"), (1859, "ER_DUP_UNKNOWN_IN_INDEX"),
    ]),
    (Class::Constraint, &[
        (1644, "ER_SIGNAL_EXCEPTION"), (3819, "ER_CHECK_CONSTRAINT_VIOLATED"),
    ]),
    // Their SQLSTATE is that of a broken connection, but no retry would help.
    (Class::Fault, &[(1153, "ER_NET_PACKET_TOO_LARGE"), (1251, "ER_NOT_SUPPORTED_AUTH_MODE")]),
];

pub fn mysql_number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

pub fn of_mysql(number: u16, sql_state: &str) -> Class {
    let listed = MYSQL.iter().find(|(_, errors)| errors.iter().any(|(known, _)| *known == number));
    match (listed, sql_state.get(..2)) {
        (Some((class, _)), _) => *class,
        (None, Some("08")) => Class::Unavailable,
        (None, Some("23" | "45")) => Class::Constraint,
        (None, Some("40")) => Class::Conflict,
        // Proxies pass on the client library's errors, such as "server has gone away".
        (None, _) if (2000..3000).contains(&number) => Class::Unavailable,
        (None, _) => Class::Fault,
    }
}

/// An extended result code has the primary one in its low byte.
fn of_sqlite(code: u32) -> Class {
    const BUSY: u32 = 5;
    const LOCKED: u32 = 6;
    const FULL: u32 = 13;
    const CONSTRAINT: u32 = 19;
    const UNIQUE: u32 = CONSTRAINT | 8 << 8;
    const PRIMARY_KEY: u32 = CONSTRAINT | 6 << 8;
    match (code, code & 0xff) {
        (UNIQUE | PRIMARY_KEY, _) => Class::Duplicate,
        (_, CONSTRAINT) => Class::Constraint,
        (_, BUSY | LOCKED) => Class::Conflict,
        (_, FULL) => Class::Unavailable,
        _ => Class::Fault,
    }
}

pub fn of(error: &sqlx::Error) -> Class {
    match error {
        sqlx::Error::Database(database) => {
            let code = database.code().unwrap_or_default();
            match mysql_number(error) {
                Some(number) => of_mysql(number, &code),
                None => of_sqlite(code.parse().unwrap_or(0)),
            }
        }
        sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) | sqlx::Error::Encode(_) => {
            Class::Fault
        }
        _ => Class::Unavailable,
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let message = match &error {
            sqlx::Error::Database(database) => database.message().to_owned(),
            sqlx::Error::Io(cause) => cause.to_string(),
            other => other.to_string(),
        };
        match of(&error) {
            Class::Conflict => Self::Conflict(message),
            Class::Locked => Self::locked(message, Vec::new()),
            Class::ReadOnly | Class::NoConnectionLeft | Class::Unavailable => {
                Self::Unavailable(message)
            }
            Class::Duplicate => Self::Duplicate(message),
            Class::Constraint => Self::Constraint(message),
            Class::Fault => Self::Fault(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

    use super::*;

    #[tokio::test]
    async fn the_numbers_are_those_of_the_servers_own_list() {
        let server = xtask::SqlServer::start(Some(xtask::Flavour::Mysql)).unwrap();
        let mut connection = sqlx::MySqlConnection::connect(server.url()).await.unwrap();
        let sql = "SELECT CAST(error_number AS UNSIGNED), error_name, sql_state \
                   FROM performance_schema.events_errors_summary_global_by_error WHERE error_number < 5000";
        let list: Vec<(u64, String, String)> =
            sqlx::query_as(sql).fetch_all(&mut connection).await.unwrap();
        let find =
            |number: u16| list.iter().find(|(known, ..)| *known == u64::from(number)).unwrap();
        for (number, name) in MYSQL.iter().flat_map(|(_, errors)| *errors) {
            assert!(name.is_empty() || find(*number).1 == *name, "{number} is not {name}");
        }
        for (number, class) in [
            (1047, Class::Unavailable),
            (1053, Class::Unavailable),
            (1226, Class::NoConnectionLeft),
            (3101, Class::Conflict),
            (1451, Class::Constraint),
            (1452, Class::Constraint),
            (1045, Class::Fault),
            (1146, Class::Fault),
        ] {
            assert_eq!(of_mysql(number, &find(number).2), class, "{number}");
        }
    }
}
