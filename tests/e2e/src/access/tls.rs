//! TLS between callers and servers, and among servers.

use tao_client::Tls;
use tao_rpc::Bearer;

use crate::harness::calls::*;
use crate::harness::{
    Authority, Backend, Client, Database, LONG_TIMEOUT, Pair, Process, eventually, failure_of,
    http, outcome_of, output_of,
};

async fn admin_status(
    server: &Process,
    ours: &Authority,
    has_certificate: bool,
    path: &str,
) -> u16 {
    http::get_on(ours.connect(server.admin(), has_certificate).await, path, "").await.0
}

#[tokio::test]
async fn every_hop_is_verified() {
    let (database, ours, theirs) =
        (Database::new(Backend::Sqlite), Authority::new(), Authority::new());
    let flags = ours.flags();
    let pair = Pair::start(&database, &flags.each_ref().map(String::as_str)).await;
    let (address, addr) = (pair.follower.address, format!("--addr={}", pair.follower.address));
    Client::over(address, Some(ours.trusted()), Bearer::default()).ok(add(1, "likes", 2, 0)).await;
    assert_eq!(output_of(&["tao", "assoc", "count", "1", "likes", &addr, &flags[0]]).await, "1\n");
    assert_eq!(admin_status(&pair.leader, &ours, false, "/metrics").await, 200);

    for tls in [None, Some(theirs.trusted()), Some(ours.trusted().domain_name("elsewhere"))] {
        assert!(Client::over(address, tls, Bearer::default()).try_report().await.is_none());
    }
    let (has_succeeded, printed) = outcome_of(&["tao", "status", &addr]).await;
    assert!(!has_succeeded && printed.contains("--tls-ca"), "{printed}");
    let leader = format!("--leader={}", pair.leader.address);
    let wary =
        Process::start(&["tao-follower", "--listen=127.0.0.1:0", &leader, &theirs.flags()[0]])
            .await;
    eventually("it does not trust the leader", async || wary.output().contains("UnknownIssuer"))
        .await;
}

#[tokio::test]
async fn mutual_tls_lets_in_only_the_authoritys_certificates_but_keeps_the_probes_open() {
    let (database, ours, theirs) =
        (Database::new(Backend::Sqlite), Authority::new(), Authority::new());
    let ([ca, cert, key], callers) = (ours.flags(), format!("--tls-client-ca={}", ours.path("ca")));
    let Pair { follower, leader: _leader } =
        Pair::start(&database, &[&ca, &cert, &key, &callers]).await;
    let tls = Tls::trusting(ours.pem("ca")).identity(ours.pem("cert"), ours.pem("key"));
    let library = tao_client::Client::builder()
        .peer_timeout(LONG_TIMEOUT)
        .tls(tls)
        .connect([follower.address.to_string()])
        .await
        .unwrap();
    assert_eq!(library.assoc_count(1, "likes").await, Ok(0));
    output_of(&["tao", "status", &format!("--addr={}", follower.address), &ca, &cert, &key]).await;

    let stranger = tao_client::Client::builder()
        .tls(Tls::trusting_system())
        .connect([follower.address.to_string()])
        .await;
    assert_eq!(stranger.unwrap_err().reason, tao_client::Reason::Unreachable);
    for tls in [ours.trusted(), ours.trusted().identity(theirs.identity())] {
        assert!(
            Client::over(follower.address, Some(tls), Bearer::default())
                .try_report()
                .await
                .is_none()
        );
    }
    for (has_certificate, path, status) in
        [(false, "/readyz", 200), (false, "/api/objects/1", 401), (true, "/api/objects/1", 200)]
    {
        assert_eq!(admin_status(&follower, &ours, has_certificate, path).await, status);
    }
}

#[tokio::test]
async fn unfit_certificates_end_the_start_with_one_line_that_shows_no_key() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let [_, cert, key] = ours.flags();
    let cases: [(&[&str], &str); 7] = [
        (&["TAO_KEYS_FILE=admin s3cret"], "the name of a file"),
        (&[&cert], "go together"),
        (&[&cert, &theirs.flags()[2]], "cannot use --tls-cert with --tls-key"),
        (&[&cert, "--tls-key", &ours.path("ca")], "no unencrypted private key"),
        (&[&key, "--tls-cert", &ours.path("key")], "no certificate in PEM"),
        (&[&cert, &format!("TAO_TLS_KEY={}", ours.pem("key"))], "the name of a file"),
        (&["--tls-client-ca", &ours.path("ca")], "needs --tls-cert"),
    ];
    for (flags, cause) in cases {
        let line = failure_of(&[&["tao-follower", "--leader=127.0.0.1:1"], flags].concat()).await;
        assert!(
            line.contains(cause) && !line.contains(ours.pem("key").lines().nth(1).unwrap()),
            "{line}"
        );
    }
}
