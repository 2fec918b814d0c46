"""Proximal policy optimisation in float32, with torch.distributions and the whole update under torch.compile."""
import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)
actor, critic = (nn.Sequential(nn.Linear(24, 64), nn.Tanh(), nn.Linear(64, width)).cuda() for width in (4, 1))
log_spread = nn.Parameter(torch.zeros(4, device="cuda"))
parameters = [*actor.parameters(), *critic.parameters(), log_spread]
optimizer = torch.optim.Adam(parameters, lr=3e-4, capturable=True)


@torch.compile
@torch.no_grad()
def act(observations):
    policy = Normal(actor(observations), log_spread.exp(), validate_args=False)
    actions = policy.rsample()
    return actions, policy.log_prob(actions).sum(-1), critic(observations).squeeze(-1)


@torch.compile
def update(observations, actions, earlier, advantages, returns):
    policy = Normal(actor(observations), log_spread.exp(), validate_args=False)
    ratio = (policy.log_prob(actions).sum(-1) - earlier).exp()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean() - 0.01 * policy.entropy().mean()
    loss = loss + nn.functional.huber_loss(critic(observations).squeeze(-1), returns)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(parameters, 0.5)
    optimizer.step()
    return loss.detach()


for _ in range(2):
    observations, rewards = torch.randn(256, 24).cuda(), torch.rand(256).cuda()
    actions, earlier, values = act(observations)
    loss = update(observations, actions, earlier, rewards - values, rewards)
print(f"checksum {loss.item():.2f}")
