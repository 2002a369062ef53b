# What cluster.yaml needs in an AWS account. `captune prepare-aws` deploys it, under the cluster's
# name. None of it costs anything, apart from what the bucket holds.
AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket, roles, firewall and launch templates of a captune cluster

Parameters:
  SshFrom:
    Type: String
    Description: The addresses that may reach the head's SSH
  # Looked up at each deployment, so that every node of a cluster gets the same image.
  HeadImage:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
  WorkerImage:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate  # results outlive even the stack
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Id: uploads-of-lost-nodes
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Lets the nodes of a captune cluster reach one another
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      SourceSecurityGroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"
  Ssh:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH to the head of a captune cluster
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshFrom}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      Policies:
        - PolicyName: checkpoints
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Bucket.Arn}/checkpoints/*

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}
      Policies:
        - PolicyName: storage-and-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Bucket.Arn}/*
              - Effect: Allow
                Action: ec2:DescribeInstances
                Resource: "*"  # it takes no narrower one
              - Sid: StartThisClustersWorkers
                Effect: Allow
                Action: ec2:RunInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:RequestTag/ray-cluster-name": !Ref "AWS::StackName"}
              - Sid: WithTheseParts
                Effect: Allow
                Action: ec2:RunInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Nodes.GroupId}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
              - Sid: TagThemAtTheStart
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"ec2:CreateAction": RunInstances}
              - Sid: TagAndEndThem
                Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:ResourceTag/ray-cluster-name": !Ref "AWS::StackName"}
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
              - Sid: ForTheAccountsFirstSpotInstance
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref WorkerRole]
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref HeadRole]

  WorkerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Sub ${AWS::StackName}-worker
      LaunchTemplateData:
        ImageId: !Ref WorkerImage
        IamInstanceProfile: {Arn: !GetAtt WorkerProfile.Arn}
        SecurityGroupIds: [!GetAtt Nodes.GroupId]
        MetadataOptions: {HttpTokens: required}
  HeadTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Sub ${AWS::StackName}-head
      LaunchTemplateData:
        ImageId: !Ref HeadImage
        IamInstanceProfile: {Arn: !GetAtt HeadProfile.Arn}
        SecurityGroupIds: [!GetAtt Nodes.GroupId, !GetAtt Ssh.GroupId]
        MetadataOptions: {HttpTokens: required}
        TagSpecifications:
          - ResourceType: instance
            Tags:
              - Key: captune-storage  # Ray copies it into the cluster's config, where captune looks
                Value: !Sub s3://${Bucket}?region=${AWS::Region}

Outputs:
  Storage:
    Value: !Sub s3://${Bucket}?region=${AWS::Region}
