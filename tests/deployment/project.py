"""A project of our own on a running Opik, removed with its suites, experiments and traces."""

import uuid
from contextlib import contextmanager

BATCH = 1000  # The most that Opik takes in one write or delete.


@contextmanager
def temporary_project(client, prefix, *, keep=False):
    """Create a project with a new name, give the name, and remove the project afterwards."""
    name = f"{prefix}-{uuid.uuid4().hex[:12]}"
    client.rest_client.projects.create_project(name=name)
    project_id = client.rest_client.projects.retrieve_project(name=name).id
    try:
        yield name
    finally:
        client.flush()
        if not keep:
            _remove(client, name, project_id)


def _remove(client, name, project_id):
    # Deleting a project leaves its contents in the workspace, so each kind is deleted first.
    api = client.rest_client
    for experiment in _owned(api.experiments.find_experiments, project_id):
        api.experiments.delete_experiments_by_id(ids=[experiment.id])
    for dataset in _owned(api.datasets.find_datasets, project_id):
        api.datasets.delete_dataset(dataset.id)
    text = ["input", "output", "metadata"]
    traces = [trace.id for trace in client.search_traces(name, max_results=10**9, exclude=text)]
    for start in range(0, len(traces), BATCH):
        api.traces.delete_traces(ids=traces[start : start + BATCH], project_id=project_id)
    api.projects.delete_project_by_id(project_id)


def _owned(find, project_id):
    # A server that does not know the filter answers with the whole workspace.
    found = find(project_id=project_id, size=BATCH).content
    return [record for record in found if record.project_id == project_id]
