from tests.projector.pipeline.conftest import each_rig, new_rig, outsider, rig

__all__ = ["each_rig", "new_rig", "outsider", "rig"]
