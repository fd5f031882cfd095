# An image whose workers start without installing anything, and so need no package index.
#   docker build --tag REGISTRY/trainer:1 trainer
# The worker's code is not baked in: `pulumi up` delivers it.
ARG BASE=pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime
FROM ${BASE}

COPY spotwake_trainer/requirements.txt /tmp/requirements.txt
# The base image uses Ubuntu's own Python, where pip refuses to install without the first setting.
# NVIDIA's images have constraints for their own packages, which would refuse these versions.
RUN PIP_BREAK_SYSTEM_PACKAGES=1 PIP_CONSTRAINT=/dev/null \
    python3 -m pip install --no-cache-dir -r /tmp/requirements.txt \
    && rm /tmp/requirements.txt

USER 1000:1000
