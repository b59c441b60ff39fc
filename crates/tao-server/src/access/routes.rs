//! Every gRPC route, and what it asks of a caller. A route that is not here is served to nobody.

use super::Need::{self, Admin, AdminOrPeer, Key, Peer, Read, Write};

pub const PIPELINE: &str = "/tao.v1.TaoService/Pipeline";

pub struct Route {
    pub path: &'static str,
    /// `None` for the health checks, which orchestrators make without a key.
    pub need: Option<Need>,
    pub is_stream: bool,
    /// Admit the call even if call memory is exhausted, so that a busy server does not look dead.
    pub is_vital: bool,
}

impl Route {
    /// Whether applications and operators call it, and not only other servers.
    pub fn is_public(&self) -> bool {
        !matches!(self.need, Some(Peer | AdminOrPeer))
    }
}

const fn call(path: &'static str, need: Need) -> Route {
    Route { path, need: Some(need), is_stream: false, is_vital: !matches!(need, Read | Write) }
}

const fn stream(path: &'static str, need: Need) -> Route {
    Route { is_stream: true, ..call(path, need) }
}

/// The busiest routes come first, since the search is linear.
pub const ROUTES: &[Route] = &[
    call("/tao.v1.TaoService/AssocRange", Read),
    call("/tao.v1.TaoService/ObjGet", Read),
    call("/tao.v1.TaoService/AssocGet", Read),
    call("/tao.v1.TaoService/AssocCount", Read),
    call("/tao.v1.TaoService/AssocTimeRange", Read),
    // Batch and Pipeline accept a read key; each write inside them is then refused separately.
    call("/tao.v1.TaoService/Batch", Read),
    stream(PIPELINE, Read),
    call("/tao.v1.QueryService/Query", Read),
    call("/tao.v1.TaoService/ObjLookup", Read),
    call("/tao.v1.TaoService/Commit", Write),
    call("/tao.v1.TaoService/AssocAdd", Write),
    call("/tao.v1.TaoService/AssocUpdate", Write),
    call("/tao.v1.TaoService/NewIds", Write),
    call("/tao.v1.TaoService/AssocDelete", Write),
    call("/tao.v1.TaoService/AssocChangeType", Write),
    call("/tao.v1.TaoService/ObjAdd", Write),
    call("/tao.v1.TaoService/ObjUpdate", Write),
    call("/tao.v1.TaoService/ObjDelete", Write),
    Route { is_vital: true, ..call("/tao.v1.RoutingService/GetRoutes", Read) },
    call("/tao.v1.TaoService/ObjList", Read),
    call("/tao.v1.JobService/ListJobs", Read),
    call("/tao.v1.SchemaService/GetSchema", Read),
    call("/tao.v1.SchemaService/ApplySchema", Admin),
    stream("/tao.v1.WatchService/Watch", Read),
    stream("/tao.v1.ExportService/Export", Read),
    call("/tao.v1.StatsService/GetStats", Key),
    call("/tao.v1.StatsService/GetClusterStats", Key),
    call("/tao.peer.v1.LeaderService/Describe", Peer),
    stream("/tao.peer.v1.LeaderService/Subscribe", Peer),
    stream("/tao.peer.v1.LeaderService/Exchange", Peer),
    stream("/tao.peer.v1.FollowerService/Exchange", Peer),
    call("/tao.peer.v1.InspectionService/ListItems", AdminOrPeer),
    call("/tao.peer.v1.InspectionService/Inspect", AdminOrPeer),
    stream("/tao.peer.v1.InspectionService/Lend", Peer),
    stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Key),
    stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Key),
    Route { need: None, ..call("/grpc.health.v1.Health/Check", Key) },
    Route { need: None, ..stream("/grpc.health.v1.Health/Watch", Key) },
];

/// The route for a path, and its index in [`ROUTES`].
pub fn find(path: &str) -> Option<(usize, &'static Route)> {
    ROUTES.iter().enumerate().find(|(_, route)| route.path == path)
}
