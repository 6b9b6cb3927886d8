import numpy as np
from segtransfer import SharedSVC

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 12))
y = X.sum(axis=1) > 0
X[480:] += 0.4  # the target's features are shifted
domain = np.repeat([1, 0], [480, 20])  # 0 is the target

model = SharedSVC(C=30).fit(X[:500], y[:500], domain=domain)
alone = SharedSVC(C=30).fit(X[480:500], y[480:500])
assert model.score(X[500:], y[500:]) > alone.score(X[500:], y[500:])

from segtransfer import MarginalSVC


def sample(shift, n=100):
    labels = rng.choice([-1, 1], n)
    return rng.normal(shift + labels, 0.5)[:, None], labels


features, labels = zip(*[sample(shift) for shift in np.linspace(-2, 2, 9)])
model = MarginalSVC().fit(np.vstack(features), np.hstack(labels), domain=np.arange(900) // 100)

new_features, new_labels = sample(1.3)
assert np.mean(model.predict(new_features) == new_labels) > 0.9  # no label of it was used
