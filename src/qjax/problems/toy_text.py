"""Read the transition table of a Gymnasium toy-text environment."""

from __future__ import annotations

from typing import Any

from qjax.problems.transitions import Transitions, read_columns


def read_environment(env: Any) -> tuple[Transitions, Any]:
    """The transitions, and the initial law if the environment states one."""
    try:
        import gymnasium
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("Problem.from_gymnasium needs Gymnasium: pip install gymnasium") from error

    if isinstance(env, str):
        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"env is {env!r}, which Gymnasium cannot make: {error}") from None
    altering = gymnasium.RewardWrapper, gymnasium.ActionWrapper, gymnasium.ObservationWrapper
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, altering):
            raise ValueError(
                f"env is wrapped in {type(env).__name__}, whose effect is not in its transition table; "
                "pass env.unwrapped to read the table as it is"
            )
        env = env.env
    env = getattr(env, "unwrapped", env)
    if not isinstance(getattr(env, "P", None), dict):
        raise TypeError(f"env is {env}, which has no transition table P as the toy-text environments do")
    if getattr(env, "fickle_passenger", False):
        raise ValueError("env has fickle_passenger=True, whose effect is not in its transition table")

    rows = [
        (state, action, next_state, probability, reward, terminated)
        for state, actions in env.P.items()
        for action, outcomes in actions.items()
        for probability, next_state, reward, terminated in outcomes
    ]
    return read_columns(*zip(*rows, strict=True)), getattr(env, "initial_state_distrib", None)
