"""SMAX (Rutherford et al., 2024), a battle between two small armies, by the rules of JaxMARL 0.2.0.

`w.units` has the allies and then the enemies, and a unit with no health is dead. In a tick each
unit is given an action, and follows it through `MOMENTS` steps of the simulation. The enemies
count backwards: their first attack is on the last ally, and they see the last unit first.
"""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from forge.config import Setting
from forge.config.preset import Preset
from forge.envs.base import Team
from forge.envs.compiled.world import World
from forge.envs.scenes.scene import Bar, Look, Scene
from forge.errors import UsageError, suggest
from forge.games.common import drawing, setup

KINDS = np.array(
    [
        (45, 9, 0.61, 5, 9, 3.15, 0.375),  # marine
        (125, 10, 1.07, 6, 10, 2.25, 0.5625),  # marauder
        (160, 13, 1.87, 6, 10, 4.13, 0.625),  # stalker
        (150, 8, 0.86, 2, 9, 3.15, 0.5),  # zealot
        (35, 5, 0.5, 2, 8, 4.13, 0.375),  # zergling
        (80, 12, 0.59, 5, 9, 3.15, 0.625),  # hydralisk
    ],
    [(name, float) for name in ("health", "damage", "reload", "reach", "sight", "speed", "radius")],
)
LETTERS = "mMszlh"
"""One for each of `KINDS`. In `MAPS`, a "?" is drawn anew for each episode."""
_NAMES = ("marine", "marauder", "stalker", "zealot", "zergling", "hydralisk")
_SHAPES = ("diamond", "square", "hexagon", "circle", "triangle", "pentagon")
MAPS = {
    "3m": ("mmm", "mmm"),
    "8m": ("m" * 8, "m" * 8),
    "25m": ("m" * 25, "m" * 25),
    "5m_vs_6m": ("m" * 5, "m" * 6),
    "10m_vs_11m": ("m" * 10, "m" * 11),
    "27m_vs_30m": ("m" * 27, "m" * 30),
    "2s3z": ("sszzz", "sszzz"),
    "3s5z": ("ssszzzzz", "ssszzzzz"),
    "3s5z_vs_3s6z": ("ssszzzzz", "ssszzzzzz"),
    "3s_vs_5z": ("sss", "zzzzz"),
    "6h_vs_8z": ("h" * 6, "z" * 8),
    "smacv2_5_units": ("?" * 5, "?" * 5),
    "smacv2_10_units": ("?" * 10, "?" * 10),
    "smacv2_20_units": ("?" * 20, "?" * 20),
}

UNIT = np.dtype(
    [(name, float) for name in ("x", "y", "health", "cooldown", "goal_x", "goal_y")]
    + [("kind", int), ("action", int)]
)
"""The goal is where a scripted unit walks while it sees no foe."""
EFFECT = np.dtype([(name, float) for name in ("harm", "push_x", "push_y")])
"""What the others do to a unit in one moment. All are summed before any is applied."""

FIELD, MOMENTS, MOMENT = 32.0, 8, 1 / 16
"""The side of the map, the moments in a tick, and the seconds in a moment."""
MOVES = ((0.0, 1.0), (1.0, 0.0), (0.0, -1.0), (-1.0, 0.0), (0.0, 0.0))
STOP, ATTACK = 4, 5
"""The actions are `MOVES`, and then an attack on each foe."""
OWN, OTHER = 4 + len(KINDS), 7 + len(KINDS)
"""How many numbers a unit sees of itself, and of each other unit."""

_GROUND = Look("", "#232a38"), Look("", "#2a3345")
_SHOTS = (
    Look("ally's shot", "#ffe08a", "solid", 0.09),
    Look("enemy's shot", "#ff8a94", "solid", 0.09),
)

PRESET = Preset(
    settings=setup.PPO
    | {
        "envs": 512,
        "horizon": 16,
        "minibatches": 8,
        "activation": "relu",
        "lr": 6e-3,
        "anneal_steps": 20_000_000,
        "gae_lambda": 0.65,
        "entropy": 0.025,
        "final_entropy_share": 0.4,
        "score": "episode/won",
    },
    by_algorithm=setup.for_replayed_q(setup.REPLAY)
    | {
        "happo": {"epochs": 1, "minibatches": 4, "envs": 256},
        # These two critics lack the state, and are too weak for a short trace.
        "ppo": {"gae_lambda": 0.9},
        "mat": {"envs": 256, "hidden": 32, "lr": 6e-3, "gae_lambda": 0.9},
        "maddpg": setup.SHARED_MADDPG | {"gae_lambda": 0.7},
    },
    by_budget=setup.SCHEDULES | {"anneal_steps": 0.75},  # the dead take no steps
    on_card={"envs": 4096, "anneal_steps": 60_000_000},
    pictures=drawing.first_frame,
)


def read_name(name: str) -> functools.partial:
    return functools.partial(Smax, map_name=_known(name.lower()))


def _known(name: str) -> str:
    if not isinstance(name, str) or name not in MAPS:
        hint = suggest(str(name), MAPS)
        raise UsageError(f"SMAX has no map '{name}'.{hint} Its maps are {', '.join(MAPS)}.")
    return name


def reset(w: Any) -> None:
    """The armies start left and right of the centre."""
    for at, unit in enumerate(w.units):
        unit.kind = w.armies[at]
        _place(w, unit, FIELD / 4 if at < w.allies else 3 * FIELD / 4, FIELD / 2)
    _muster(w)


def reset_smacv2(w: Any) -> None:
    """Two equal armies of random kinds start as mirror images, or one around the other."""
    for at in range(w.allies):
        ally, enemy = w.units[at], w.units[w.allies + at]
        ally.kind = enemy.kind = w.randrange(len(w.kinds))
        ally.x, ally.y = w.uniform(0, FIELD / 2), w.uniform(0, FIELD)
        enemy.x, enemy.y = FIELD - ally.x, ally.y
    if w.random() < 0.5:
        allies_inside, half = w.random() < 0.5, FIELD / 2
        spreads = (w.random(), w.random(), w.random(), w.random())  # a group on each diagonal
        for at, unit in enumerate(w.units):
            group = w.randrange(4)
            away = 0.0 if (at < w.allies) == allies_inside else half * spreads[group]
            right, up = 2 * (group // 2) - 1, 2 * (group % 2) - 1
            _place(w, unit, half + right * away, half + up * away)
    _muster(w)


def _place(w: Any, unit: Any, x: float, y: float) -> None:
    unit.x, unit.y = x + w.uniform(-2, 2), y + w.uniform(-2, 2)


def _muster(w: Any) -> None:
    for at, unit in enumerate(w.units):
        w.last_shot[at] = -1
        unit.health, unit.cooldown, unit.action = w.kinds[unit.kind].health, 0.0, STOP
    _push_apart(w)
    for unit in w.units:
        unit.goal_x, unit.goal_y = FIELD - unit.x, FIELD - unit.y


def tick(w: Any) -> None:
    for at in range(len(w.units)):
        w.units[at].action = w.action[at] if at < w.agents else _scripted_action(w, at)
    _fight(w)


def tick_unequal(w: Any) -> None:
    """For self-play between armies of different sizes, whose action spaces differ."""
    for at, unit in enumerate(w.units):
        unit.action = w.action.ally[at] if at < w.allies else w.action.enemy[at]
    _fight(w)


def _scripted_action(w: Any, at: int) -> int:
    """An enemy keeps to its target while that is in reach, or else takes another. With none in
    reach, it steps towards a random ally in sight, or towards its goal."""
    me = w.units[at]
    if me.health == 0:
        return STOP
    kind, luck = w.kinds[me.kind], w.random()
    if w.enemy_shoots:
        if me.action >= ATTACK and _is_near(me, w.units[_target(w, at, me.action)], kind.reach):
            return me.action
        attack = _closest(w, at, kind.reach) if w.closest else _drawn(w, at, kind.reach, luck)
        if attack != STOP:
            return attack
    right, up = me.goal_x - me.x, me.goal_y - me.y
    attack = _drawn(w, at, kind.sight, luck)
    if attack != STOP:
        chased = w.units[_target(w, at, attack)]
        right, up = chased.x - me.x, chased.y - me.y
    if abs(up) >= abs(right):
        return 0 if up >= 0 else 2
    return 1 if right > 0 else 3


def _closest(w: Any, at: int, within: float) -> int:
    """An enemy's attack on the closest ally within a distance, or STOP."""
    attack, least = STOP, within * within
    for action in range(ATTACK, ATTACK + w.allies):
        ally = w.units[_target(w, at, action)]
        squared = _squared_distance(w.units[at], ally)
        if (ally.health > 0) & (squared < least):
            attack, least = action, squared
    return attack


def _drawn(w: Any, at: int, within: float, luck: float) -> int:
    """An enemy's attack on the ally within a distance that `luck` in [0, 1) picks, or STOP."""
    count = 0
    for ally in range(w.allies):
        count += _is_near(w.units[at], w.units[ally], within)
    if count:
        left = int(luck * count)
        for action in range(ATTACK, ATTACK + w.allies):
            left -= _is_near(w.units[at], w.units[_target(w, at, action)], within)
            if left < 0:
                return action
    return STOP


def _target(w: Any, at: int, action: int) -> int:
    """The unit that the unit `at` attacks with an action."""
    return w.allies + action - ATTACK if at < w.allies else w.allies - 1 - (action - ATTACK)


def _squared_distance(one: Any, other: Any) -> float:
    right, up = other.x - one.x, other.y - one.y
    return right * right + up * up


def _is_near(me: Any, other: Any, within: float) -> bool:
    return (other.health > 0) & (_squared_distance(me, other) < within * within)


def _fight(w: Any) -> None:
    """Plays a tick's moments. A side earns the share of health that its foes lose."""
    allies_before, enemies_before = _strengths(w)
    for _ in range(MOMENTS):
        _shoot(w)
        _move(w)
        _push_apart(w)
    allies, enemies = _strengths(w)
    for agent in range(w.agents):
        if w.units[agent].health == 0:
            w.kill(agent)
    w.pay_side(0, _earned(w, enemies_before - enemies, allies, enemies))
    if w.agents > w.allies:
        w.pay_side(1, _earned(w, allies_before - allies, enemies, allies))
    w.episode.won = allies > 0 and enemies == 0
    # The original counts after it checks, so it plays one tick more than `max_steps`.
    if allies == 0 or enemies == 0 or w.ticks > w.max_steps:
        w.end()


def _strengths(w: Any) -> tuple[float, float]:
    """The allies' and the enemies' mean share of their full health."""
    allies = enemies = 0.0
    for at, unit in enumerate(w.units):
        share = unit.health / w.kinds[unit.kind].health
        if at < w.allies:
            allies += share
        else:
            enemies += share
    return allies / w.allies, enemies / (len(w.units) - w.allies)


def _earned(w: Any, harm: float, own_strength: float, foes_strength: float) -> float:
    outcome = int(foes_strength == 0) - int(own_strength == 0)  # 0 if both fall at once
    if w.use_self_play_reward:
        return w.won_battle_bonus * outcome
    return harm + w.won_battle_bonus * max(outcome, 0)


def _shoot(w: Any) -> None:
    for at, unit in enumerate(w.units):
        if (unit.action >= ATTACK) & (unit.cooldown <= 0) & (unit.health > 0):
            kind, target = w.kinds[unit.kind], _target(w, at, unit.action)
            if 0 <= target < len(w.units) and _is_near(unit, w.units[target], kind.reach):
                w.effects[target].harm += kind.damage
                w.last_shot[at] = w.ticks
                unit.cooldown = kind.reload + w.uniform(w.jitter[0], w.jitter[1])
                continue
        unit.cooldown -= MOMENT


def _move(w: Any) -> None:
    """The living walk and take their harm. Who touches a wall may die of it."""
    for at, unit in enumerate(w.units):
        if unit.health > 0:
            right, up = _heading(w, unit)
            stride = w.kinds[unit.kind].speed * MOMENT
            x, y = unit.x + right * stride, unit.y + up * stride
            health = max(unit.health - w.effects[at].harm, 0.0)
            if min(x, y) <= 0 or max(x, y) >= FIELD:
                x, y = min(max(x, 0.0), FIELD), min(max(y, 0.0), FIELD)
                health = 0.0 if w.walls_cause_death else health
            unit.x, unit.y, unit.health, w.effects[at].harm = x, y, health, 0.0


def _heading(w: Any, unit: Any) -> tuple[float, float]:
    move = min(unit.action, STOP)
    return w.moves[move, 0], w.moves[move, 1]


def _push_apart(w: Any) -> None:
    """Two living units that overlap each give way by half of the overlap."""
    units, effects, kinds, near = w.units, w.effects, w.kinds, w.widest**2
    for at, unit in enumerate(units):
        if unit.health == 0:
            continue
        x, y, push_x, push_y = unit.x, unit.y, effects[at].push_x, effects[at].push_y
        for later in range(np.uint64(at + 1), np.uint64(len(units))):  # no test for an index < 0
            other = units[later]
            right, up = other.x - x, other.y - y
            squared = right * right + up * up
            if squared < near and other.health > 0:
                touching = kinds[unit.kind].radius + kinds[other.kind].radius
                share = max(touching / (math.sqrt(squared) + 1e-6) - 1, 0.0) / 2
                right, up = share * right, share * up
                push_x, push_y = push_x - right, push_y - up
                effects[later].push_x += right
                effects[later].push_y += up
        # All of its pairs are done, so it may move at once.
        unit.x, unit.y = x + push_x, y + push_y
        effects[at].push_x = effects[at].push_y = 0.0


def survey(w: Any) -> None:
    """The state: each living unit's health, place, cooldown and kind, then every unit's army,
    then every unit's kind as a number. Places and cooldowns are not scaled."""
    state, count = w.global_state, len(w.units)
    for at, unit in enumerate(w.units):
        state[OWN * count + at], state[(OWN + 1) * count + at] = at >= w.allies, unit.kind
        if unit.health > 0:
            start = OWN * at
            state[start] = unit.health / w.kinds[unit.kind].health
            state[start + 1], state[start + 2], state[start + 3] = unit.x, unit.y, unit.cooldown
            state[start + 4 + unit.kind] = 1


def observe(w: Any, agent: int) -> None:
    _look(w, agent, w.obs[agent], w.mask[agent])


def observe_unequal(w: Any, agent: int) -> None:
    if agent < w.allies:
        _look(w, agent, w.obs.ally[agent], w.mask.ally[agent])
    else:
        _look(w, agent, w.obs.enemy[agent], w.mask.enemy[agent])


def _look(w: Any, agent: int, obs: np.ndarray, mask: np.ndarray) -> None:
    """Of each other unit in sight, friends first: health, offset, last move, last attack, cooldown
    and kind. Then its own health, place, cooldown and kind. The dead see zeros and must stop."""
    me, count = w.units[agent], len(w.units)
    if me.health == 0:
        for action in range(len(mask)):
            mask[action] = action == STOP
        return
    mine, is_ally, start = w.kinds[me.kind], agent < w.allies, 0
    for action in range(ATTACK, len(mask)):
        mask[action] = _is_near(me, w.units[_target(w, agent, action)], mine.reach)
    for place in range(count):
        at = place if is_ally else count - 1 - place
        if at == agent:
            continue
        unit = w.units[at]
        if _is_near(me, unit, mine.sight):
            kind = w.kinds[unit.kind]
            obs[start] = unit.health / kind.health
            obs[start + 1] = (unit.x - me.x) / mine.sight
            obs[start + 2] = (unit.y - me.y) / mine.sight
            if w.see_enemy_actions or (at < w.allies) == is_ally:
                foes = count - w.allies if at < w.allies else w.allies
                obs[start + 3], obs[start + 4] = _heading(w, unit)
                obs[start + 5] = unit.action * (unit.action >= ATTACK) / (STOP + foes)
            obs[start + 6] = min(max(unit.cooldown / kind.reload, 0.0), 1.0)
            obs[start + 7 + unit.kind] = 1
        start += OTHER
    obs[start], obs[start + 1], obs[start + 2] = me.health / mine.health, me.x / FIELD, me.y / FIELD
    obs[start + 3] = min(max(me.cooldown / mine.reload, 0.0), 1.0)
    obs[start + 4 + me.kind] = 1


class Smax(World):
    """The allies against the original's scripted enemy, or with `self_play` against agents.

    The other keywords are the original's. Running out of time ends an episode, as in the papers,
    and is no truncation.
    """

    preset = PRESET

    def __init__(
        self,
        worlds: int = 1,
        map_name: str = "2s3z",
        self_play: bool = False,
        see_enemy_actions: bool = True,
        walls_cause_death: bool = True,
        max_steps: int = 100,
        won_battle_bonus: float = 1.0,
        use_self_play_reward: bool = False,
        attack_mode: str = "closest",
        enemy_shoots: bool = True,
    ) -> None:
        allies, enemies = MAPS[_known(map_name)]
        count, self_play = len(allies + enemies), setup.flag("self_play", self_play)
        modes = Setting(str, "closest", "", choices=("closest", "random"))
        closest = modes.read("attack_mode", attack_mode) == "closest"
        enemy_shoots = setup.flag("enemy_shoots", enemy_shoots)
        if self_play and not (closest and enemy_shoots):
            raise UsageError(
                "attack_mode and enemy_shoots are for the scripted enemy, and self_play has none. "
                "Take them out of env_kwargs."
            )
        teams = [_army("ally", len(allies), len(enemies))]
        if self_play:
            teams.append(_army("enemy", len(enemies), len(allies)))
        super().__init__(teams, worlds, "teams")
        is_unequal = len(self.groups) > 1
        self.declare(
            reset=reset_smacv2 if "?" in allies else reset,
            tick=tick_unequal if is_unequal else tick,
            survey=survey,
            observe=observe_unequal if is_unequal else observe,
            constants={
                "kinds": KINDS,
                "moves": MOVES,  # an array is read without the jump that a tuple takes
                "widest": 2 * KINDS["radius"].max(),
                "jitter": (-MOMENT, 2 * MOMENT),  # the range of what is added to a reload
                "armies": [LETTERS.find(letter) for letter in allies + enemies],
                "allies": len(allies),
                "see_enemy_actions": setup.flag("see_enemy_actions", see_enemy_actions),
                "walls_cause_death": setup.flag("walls_cause_death", walls_cause_death),
                "max_steps": setup.whole("max_steps", max_steps, 1),
                "won_battle_bonus": Setting(float, 1, "").read(
                    "won_battle_bonus", won_battle_bonus
                ),
                "use_self_play_reward": setup.flag("use_self_play_reward", use_self_play_reward),
                "closest": closest,
                "enemy_shoots": enemy_shoots,
            },
            state={"units": np.zeros(count, UNIT)},
            scratch={"effects": np.zeros(count, EFFECT), "last_shot": np.full(count, -1)},
            episode_infos=["won"],
            global_state=(OWN + 2) * count,
        )

    def action_names(self, slot: int) -> list[str]:
        w, agent = self.inspect(), slot % len(self.agents)
        attacks = range(ATTACK, self.action_layouts[self.team[agent]].logits)
        foes = (_number(w, _target(w, agent, action)) for action in attacks)
        return ["north", "east", "south", "west", "stop", *(f"attack {foe}" for foe in foes)]

    def scene(self, world: int = 0) -> Scene:
        """A cell is one unit of length. The focus follows the battle."""
        w, side = self.inspect(world), int(FIELD)
        squares = (np.indices((side, side)) // 4).sum(0) % 2
        scene = Scene(side, side, background="#151922").tiles(squares, _GROUND)
        places = np.stack([FIELD - 0.5 - w.units["y"], w.units["x"] - 0.5], 1)
        radii, living = KINDS["radius"][w.units["kind"]], np.flatnonzero(w.units["health"])
        for at, unit in enumerate(w.units):
            if unit.action >= ATTACK and w.last_shot[at] == w.ticks:
                target = _target(w, at, unit.action)
                way = places[target] - places[at]
                way /= max(math.hypot(*way), 1e-6)
                ends = places[at] + radii[at] * way, places[target] - 0.7 * radii[target] * way
                scene.line(_SHOTS[at >= w.allies], *ends)
            if unit.health == 0:
                scene.thing(Look("fallen", "#4a5468", "cross", 0.5), *places[at])
        for at in living.tolist():
            _draw_unit(scene, w, at, places[at])
        shown = (places[living] if len(living) else places).clip(0, FIELD - 1) + 0.5
        reach = np.clip(np.ptp(shown, axis=0).max() / 2 + 2.5, 7, FIELD / 2)
        middle = ((shown.min(0) + shown.max(0)) / 2).clip(reach, FIELD - reach)
        scene.focus = tuple(np.concatenate([middle - reach, middle + reach]).clip(0, FIELD))
        return scene


def _draw_unit(scene: Scene, w: Any, at: int, place: np.ndarray) -> None:
    unit, is_enemy = w.units[at], at >= w.allies
    kind, name, shape = w.kinds[unit.kind], _NAMES[unit.kind], _SHAPES[unit.kind]
    bars, number = [Bar("health", unit.health, kind.health)], _number(w, at)
    if at >= w.agents:
        look = Look(f"enemy {name}", "#d8505c", shape, 2 * kind.radius)
        scene.thing(look, *place, label=number, bars=bars, key=at)
        return
    look, sight = Look(name, "", shape, 2 * kind.radius), Look(shape="dot", size=2 * kind.sight)
    scene.agent(at, place[0], place[1], look, label=number, bars=bars, sight=sight)
    if w.agents > w.allies and is_enemy:  # one population may play both armies
        scene.thing(Look("enemy", "#d8505c", "ring", look.size + 0.35), 0, 0, on=at)


def _number(w: Any, at: int) -> int:
    """A unit's number in its own army."""
    return at if at < w.allies else at - w.allies


def _army(name: str, size: int, foes: int) -> Team:
    high = np.ones(OTHER * (size + foes - 1) + OWN, np.float32)
    high[1 - OWN : 3 - OWN] = 2  # a unit can start, or be pushed, beyond a wall
    seen, names = spaces.Box(-np.ones_like(high), high), [f"{name}_{at}" for at in range(size)]
    return Team(name, seen, spaces.Discrete(ATTACK + foes), names)
