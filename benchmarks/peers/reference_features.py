"""Write the features that timm or transformers computes: REPOSITORY PIXELS.npy OUT.npy."""

import sys

import numpy as np
import torch


def main(repository, pixels_file, out_file):
    pixels = torch.from_numpy(np.load(pixels_file)).permute(0, 3, 1, 2)
    if repository.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
        mean, deviation = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    else:
        import transformers

        model = transformers.AutoModel.from_pretrained(repository).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(repository)
        mean, deviation = processor.image_mean, processor.image_std
    images = (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(deviation)[:, None, None]
    with torch.no_grad():
        if "vgg" in repository:
            features = model.pre_logits.fc1(model.forward_features(images)).relu().flatten(1)
        elif "resnet" in repository:
            features = model.forward_head(model.forward_features(images), pre_logits=True)
        else:
            features = model(images).pooler_output
    np.save(out_file, features.numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
