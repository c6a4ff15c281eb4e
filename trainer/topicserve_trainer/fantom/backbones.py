"""The topic models that FANToM can align."""

from topicserve_trainer.config.settings import Backbone
from topicserve_trainer.fantom.dvae import Dvae
from topicserve_trainer.fantom.ecrtm import Ecrtm
from topicserve_trainer.fantom.etm import Etm
from topicserve_trainer.fantom.model import Fantom
from topicserve_trainer.fantom.scholar import Scholar

BACKBONES: dict[Backbone, type[Fantom]] = {
    "dvae": Dvae,
    "etm": Etm,
    "ctm": Dvae,  # On a dataset with sentence vectors: see ctm.py.
    "ecrtm": Ecrtm,
    "scholar": Scholar,
}
