"""Loads observer.py into every Python that a test starts, as soon as that has imported torch."""

import importlib.machinery
import sys


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch" or not (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_observe(module):
            execute(module)
            importlib.import_module("observer")

        spec.loader.exec_module = execute_and_observe
        return spec


sys.meta_path.insert(0, AfterTorch())
