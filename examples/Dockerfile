# An image that starts warm, as a user who can write none of it, and with no C compiler.
# `ci.sh release` writes kernels.tar.zst. requirements.txt pins torch, Triton and ktool as the CI jobs had them.
FROM python:3.12-slim

COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/requirements.txt

RUN --mount=source=kernels.tar.zst,target=/tmp/kernels.tar.zst \
    ktool cache import /tmp/kernels.tar.zst --cache-dir /opt/kernels

# Anything that the layer lacks is compiled once, and kept in the user's own store in front of it.
ENV KTOOL_LAYERS=/opt/kernels
RUN useradd --create-home app
USER app

WORKDIR /app
COPY softmax.py .
CMD ["ktool", "run", "--", "python", "softmax.py"]
