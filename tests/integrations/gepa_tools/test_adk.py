"""ADK's own prompt optimizer, with a sampler of ours and a scripted reflection model."""

import asyncio

from google.adk.agents import Agent
from google.adk.optimization import gepa_root_agent_prompt_optimizer as theirs
from google.adk.optimization.data_types import UnstructuredSamplingResult
from google.adk.optimization.sampler import Sampler
from google.genai.types import GenerateContentConfig
from reflection import reflect
from skills import MISTAKES, SEED, TRAIN, settings, skills_in

import curricle

SKILLS = {task["id"]: task["skill"] for task in TRAIN}


class OneSet(Sampler):
    rollouts = 0

    def get_train_example_ids(self):
        return list(SKILLS)

    get_validation_example_ids = get_train_example_ids

    async def sample_and_score(self, candidate, example_set="validation", batch=None, capture_full_eval_data=False):
        self.rollouts += len(batch)
        scores = {name: float(SKILLS[name] in candidate.instruction) for name in batch}
        data = {name: {"reason": "Passed." if scores[name] else MISTAKES[SKILLS[name]]} for name in batch}
        return UnstructuredSamplingResult(scores=scores, data=data)


def test_one_set_for_both_is_split_and_the_agent_improves_within_the_budget(server, caplog):
    server.script = reflect
    config = theirs.GEPARootAgentPromptOptimizerConfig(
        optimizer_model="openai/scripted", model_configuration=GenerateContentConfig()
    )
    agent, sampler = Agent(name="desk", instruction=SEED["prompt"]), OneSet()
    with curricle.gepa.swapped_in(settings=settings()):
        result = asyncio.run(theirs.GEPARootAgentPromptOptimizer(config).optimize(agent, sampler))
    assert "The valset overlaps the trainset, so curricle made a seeded split" in caplog.text
    best = result.optimized_agents[result.gepa_result["best_idx"]]
    assert best is max(result.optimized_agents, key=lambda one: one.overall_score)
    assert len(skills_in({"prompt": best.optimized_agent.instruction})) >= 3
    assert sampler.rollouts == result.gepa_result["total_metric_calls"] <= 100
