//! The service behind `coordinator nightly`, `findings` and `accept`.

use anyhow::Result;
use primfleet_model::{Finding, FindingState};
use primfleet_proto::{
    AcceptRequest, FindingList, ListFindingsRequest, ListNightsRequest, Night, NightList,
    NightRequest, StartNightRequest, StartedNight, Wire, nights_server::Nights,
};
use tonic::Request;

use super::{Answer, answer, answer_with};
use crate::workflows::nightly::Nightly;

#[tonic::async_trait]
impl Nights for Nightly {
    async fn start_night(&self, request: Request<StartNightRequest>) -> Answer<StartedNight> {
        let StartNightRequest { suite, base } = request.into_inner();
        let night = self.begin(&suite, Some(&base)).await;
        answer(night.map(|night| StartedNight { night: night.into_wire() }))
    }

    async fn accept_findings(&self, request: Request<AcceptRequest>) -> Answer<FindingList> {
        let AcceptRequest { findings, culprit, reason } = request.into_inner();
        listed(self.accept(findings, &culprit, &reason).await)
    }

    async fn get_night(&self, request: Request<NightRequest>) -> Answer<Night> {
        answer_with(self.night(request.get_ref().night).await)
    }

    async fn list_nights(&self, request: Request<ListNightsRequest>) -> Answer<NightList> {
        let ListNightsRequest { suite, limit } = request.into_inner();
        answer_with(self.nights(&suite, limit.clamp(1, 1000)).await)
    }

    async fn list_findings(&self, request: Request<ListFindingsRequest>) -> Answer<FindingList> {
        let ListFindingsRequest { suite, all } = request.into_inner();
        listed(self.findings(&suite, (!all).then_some(FindingState::Open)).await)
    }
}

fn listed(findings: Result<Vec<Finding>>) -> Answer<FindingList> {
    answer(findings.map(|findings| FindingList { findings: findings.into_wire() }))
}
