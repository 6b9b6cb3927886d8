import matplotlib.pyplot as plt
import numpy as np

from segtransfer import SharedSVC

random = np.random.default_rng(0)


def draw(count, height):
    points = random.uniform(-3, 3, (count, 2))
    return points, (points[:, 1] > 1.3 * np.sin(1.5 * points[:, 0]) + height).astype(int)


X_reference, y_reference = draw(300, -0.4)
X_target, y_target = draw(20, 0.4)
X_test, y_test = draw(3000, 0.4)
X, y = np.r_[X_target, X_reference], np.r_[y_target, y_reference]
domain = np.r_[np.zeros(20, int), np.ones(300, int)]  # 0 is the target

def machine(**settings):
    return SharedSVC(C=10_000, sigma=1.5, **settings)


machines = {
    "reference only": machine().fit(X_reference, y_reference),
    "target only": machine().fit(X_target, y_target),
    "pooled": machine().fit(X, y),
    "shared": machine(lambda2=0.1).fit(X, y, domain=domain),
}
axis = np.linspace(-3, 3, 100)
grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
_, panels = plt.subplots(1, 4, figsize=(15, 4), sharey=True)
for panel, (name, fitted) in zip(panels, machines.items(), strict=True):
    panel.scatter(*X.T, c=y, s=np.where(domain == 0, 90, 6), cmap="coolwarm")
    panel.contour(axis, axis, fitted.decision_function(grid).reshape(100, 100), [0], colors="k")
    panel.plot(axis, 1.3 * np.sin(1.5 * axis) + 0.4, "k--", linewidth=0.8)
    panel.set_title(f"{name}: {1 - fitted.score(X_test, y_test):.1%} wrong")

def error(lambda2, X_target, y_target):
    X, y = np.r_[X_target, X_reference], np.r_[y_target, y_reference]
    return 1 - machine(lambda2=lambda2).fit(X, y, domain=domain).score(X_test, y_test)


values = np.geomspace(0.01, 1000, 6)
draws = [draw(20, 0.4) for _ in range(20)]
_, panel = plt.subplots(figsize=(5, 3))
panel.semilogx(values, [np.mean([error(value, *d) for d in draws]) for value in values], "o-")
panel.set(xlabel="lambda2", ylabel="error on the target")
plt.show()
